// Package attest signs the end of a log. Package recovery verifies a log against what was signed. It is not a promised API.
package attest

import (
	"crypto/ed25519"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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

const (
	// MaxHeads is the most heads that one check takes: 22 years of hourly heads.
	MaxHeads = 200_000
	// maxHeadSize is how many bytes are read for one head, at most.
	maxHeadSize = 16 << 10
	// headSize bounds a head's fields together, in bytes.
	headSize = 512
)

// AppendHeads reads JSON objects up to the end of r, which must have at least one.
func AppendHeads(heads []Head, r io.Reader) ([]Head, error) {
	limited := &io.LimitedReader{R: r}
	for decoder, n := json.NewDecoder(limited), 1; ; n++ {
		var h Head
		limited.N = maxHeadSize
		switch err := decoder.Decode(&h); {
		case errors.Is(err, io.EOF) && limited.N > 0 && n == 1:
			return nil, errors.New("it is empty; give the lines that spoor head printed")
		case errors.Is(err, io.EOF) && limited.N > 0:
			return heads, nil
		case err != nil:
			return nil, fmt.Errorf("its entry %d is not a head (%w); give the lines that spoor head printed", n, err)
		case h.Signature == "" || len(h.Log)+len(h.Chain)+len(h.PublicKey)+len(h.Signature) > headSize:
			return nil, fmt.Errorf("its entry %d is not a head; give the lines that spoor head printed", n)
		case len(heads) == MaxHeads:
			return nil, fmt.Errorf("one check takes up to %d heads; leave out the oldest", MaxHeads)
		}
		heads = append(heads, h)
	}
}
