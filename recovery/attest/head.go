// Package attest signs the end of a log. Package recovery verifies a log against what was signed. It is not a promised API.
package attest

import (
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/spoormq/spoor/wal"
)

// Head is a signed statement of a log's chain hash at a block. Stored where the broker's machine cannot change it, it later
// proves whether the records up to that block are unchanged. Bytes are in hex.
type Head struct {
	Log       string    `json:"log"`
	Block     uint64    `json:"block"`
	Record    uint64    `json:"record"`
	Chain     string    `json:"chain"`
	Signed    time.Time `json:"signed"`
	PublicKey string    `json:"public_key"`
	Signature string    `json:"signature"`
}

// HeadOf returns the committed end of a log, yet to be signed.
func HeadOf(log *wal.Reader) (Head, error) {
	id, end := log.ID(), log.End()
	if end.Record == 0 {
		return Head{}, errors.New("the log has no record yet, so it has no head")
	}
	return Head{Log: hex.EncodeToString(id[:]), Block: end.Block, Record: end.Record, Chain: hex.EncodeToString(end.Chain[:])}, nil
}

// Sign signs the head, as of now.
func (h *Head) Sign(key ed25519.PrivateKey, now time.Time) {
	h.Signed = now.UTC().Truncate(time.Second)
	h.PublicKey = hex.EncodeToString(key.Public().(ed25519.PublicKey))
	h.Signature = hex.EncodeToString(ed25519.Sign(key, h.statement()))
}

func (h *Head) statement() []byte {
	return fmt.Appendf(nil, "spoor head 1\n%s\n%d\n%d\n%s\n%s\n", h.Log, h.Block, h.Record, h.Chain, h.Signed.UTC().Format(time.RFC3339Nano))
}

// SignedBy reports whether the head, with its current contents, was signed with this key.
func (h *Head) SignedBy(key ed25519.PublicKey) bool {
	signature, err := hex.DecodeString(h.Signature)
	return err == nil && len(key) == ed25519.PublicKeySize && ed25519.Verify(key, h.statement(), signature)
}
