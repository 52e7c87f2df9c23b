package recovery

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery/attest"
	"github.com/spoormq/spoor/wal"
)

// checkHeads compares the signed heads with the block headers, which verifyLog then checks against the records.
func (v *verifier) checkHeads(ctx context.Context, log *wal.Reader) error {
	for i := 0; i < len(v.heads) && ctx.Err() == nil; i++ {
		h := &v.heads[i]
		switch fault, err := headFault(log, h); {
		case err != nil:
			if err := v.noteLog(err); err != nil {
				return err
			}
		case fault != "":
			v.note(Problem{Part: headPart, Record: h.Record,
				Message: fmt.Sprintf("the head of record %d, signed %s: %s", h.Record, h.Signed.UTC().Format(time.RFC3339), fault)})
		case h.Record > log.Kept().Base:
			v.Heads++
		default:
			if v.HeadsUnchecked++; h.Signed.After(v.LastUnchecked) {
				v.LastUnchecked = h.Signed.UTC()
			}
		}
	}
	return ctx.Err()
}

// headFault returns what is wrong with a head, or "". A head whose block retention has removed has no fault.
func headFault(log *wal.Reader, h *attest.Head) (string, error) {
	const remedy = "; unless it was restored to an earlier point, keep a copy as evidence and compare it with a backup"
	const rewritten = "the log has a different chain hash there, so records up to that one have been rewritten" + remedy
	if chain, _ := hex.DecodeString(h.Chain); len(chain) == len(wal.Position{}.Chain) {
		// Only what is committed gets signed.
		log.MarkCommitted(wal.Position{Block: h.Block, Record: h.Record, Chain: [32]byte(chain)})
	}
	id, end := log.ID(), log.End()
	key, _ := hex.DecodeString(h.PublicKey)
	switch {
	case !h.SignedBy(key):
		return "its signature is invalid, so it has been altered; use another copy of it", nil
	case h.Log != hex.EncodeToString(id[:]):
		return "it belongs to another log: either it is the wrong head, or this log has replaced that one", nil
	case h.Block > end.Block:
		return fmt.Sprintf("the log has been cut short, and ends at record %d", end.Record) + remedy, nil
	}
	switch at, err := log.PositionOf(h.Block); {
	case errors.Is(err, wal.ErrNotKept) && h.Record <= log.Kept().Base:
		return "", nil
	case errors.Is(err, wal.ErrNotKept), err == nil && (at.Record != h.Record || hex.EncodeToString(at.Chain[:]) != h.Chain):
		return rewritten, nil
	default:
		return "", err
	}
}

// noteBaseReason looks for the record that explains where history begins. That is retention's record, unless a restore ended
// the log before it or a salvage lost it.
func (v *verifier) noteBaseReason(r record.Record) {
	if v.Base == 0 || v.BaseReason != "" {
		return
	}
	switch r := r.(type) {
	case *record.Shorten:
		if uint64(r.Records) == v.Base {
			v.BaseReason = r.Why
		}
	case *record.Restore:
		v.BaseReason = "restore"
	case *record.Salvage:
		v.BaseReason = "salvage"
	}
}

// checkBase detects a truncation of the log's front that retention did not do: retention logs a record before it removes
// anything. A stopped node may not know that this record is committed, so it is not checked.
func (v *verifier) checkBase(log *wal.Reader) {
	if v.HeadsUnchecked > 0 && v.BaseReason == "" && (v.running || log.Last().Index == v.Blocks) {
		v.note(Problem{Part: headPart, Record: v.Base, Message: fmt.Sprintf("history up to record %d is missing, including the blocks that older heads were signed for, "+
			"and no record says that retention removed it; keep a copy as evidence and compare it with a backup", v.Base)})
	}
}
