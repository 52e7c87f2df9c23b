package recovery

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/reference"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery/attest"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/logdir"
)

// maxProblems bounds the list in a Verification.
const maxProblems = 100

// Verification is what Verify found.
type Verification struct {
	// OK says that there are no Problems and, if heads were given, that at least one could be checked.
	OK bool `json:"ok"`
	// Blocks, Records and Payloads count what was read, and Chain is the chain
	// hash after those blocks, in hex. Damage to a block ends the reading.
	Blocks   uint64 `json:"blocks"`
	Records  uint64 `json:"records"`
	Payloads uint64 `json:"payloads"`
	Chain    string `json:"chain"`
	// Snapshots counts the snapshots that agree with the log.
	Snapshots int `json:"snapshots,omitempty"`
	// Heads counts the given signed heads that agree with the log.
	Heads int `json:"heads,omitempty"`
	// HeadsUnchecked counts the heads that are older than the retained history. The latest was signed at LastUnchecked.
	HeadsUnchecked int       `json:"heads_unchecked,omitempty"`
	LastUnchecked  time.Time `json:"last_unchecked,omitzero"`
	// Base is the record after which history begins, if retention has removed any.
	Base uint64 `json:"base,omitempty"`
	// BaseReason is the reason that the log gives for Base: "age", "size", "restore" or "salvage".
	BaseReason string `json:"base_reason,omitempty"`
	// PayloadsGone counts the payloads that were erased, or dropped by retention.
	PayloadsGone uint64 `json:"payloads_gone,omitempty"`
	// Digest is the digest of the state after the last record, if that record was reached.
	Digest string `json:"digest,omitempty"`
	// PayloadsDamaged counts the payloads in damaged chunks. Reading continues past them.
	PayloadsDamaged uint64 `json:"payloads_damaged,omitempty"`
	// CleanStop and TornBytes are as in Report, for a directory that is not running.
	CleanStop bool  `json:"clean_stop"`
	TornBytes int64 `json:"torn_bytes,omitempty"`
	// Index is "agrees", "missing" (it has no checkpoint), "damaged", or
	// "unchecked" if damage to the log came first.
	Index string `json:"index"`
	// IndexRecord is the record of the index's checkpoint.
	IndexRecord uint64 `json:"index_record,omitempty"`
	// Problems lists the first 100.
	Problems []Problem `json:"problems"`
}

// The values of Verification.Index.
const (
	indexAgrees    = "agrees"
	indexMissing   = "missing"
	indexDamaged   = "damaged"
	indexUnchecked = "unchecked"
)

// The values of Problem.Part.
const (
	logPart   = "log"
	indexPart = "index"
	headPart  = "head"
)

// Problem is one piece of damage.
type Problem struct {
	// Part is "log", "index" or "head".
	Part string `json:"part"`
	// File and Offset, or else Record, say where, as far as that is known.
	File   string `json:"file,omitempty"`
	Offset int64  `json:"offset,omitempty"`
	Record uint64 `json:"record,omitempty"`
	// Payloads counts the payloads in a damaged chunk. They belong to the records from Record to LastRecord.
	Payloads   int    `json:"payloads,omitempty"`
	LastRecord uint64 `json:"last_record,omitempty"`
	// Message is a whole sentence for people: where, what, and what to do.
	Message string `json:"message"`
}

// Verify reads all of a stopped broker's data directory, and changes nothing. It checks every checksum, each payload's hash
// and the hash chain, and that a state rebuilt from the log agrees with the index entry by entry. A missing or lagging index
// is not damage, nor is a torn tail after a crash.
//
// The log must also agree with each signed head that is within its retained history. That shows that a head is intact, but
// not who signed it: for that, call [attest.Head.SignedBy].
//
// Damage is in the result. An error means that the check could not be made.
// progress may be nil.
func Verify(ctx context.Context, dataDir datadir.Dir, progress func(done, total uint64), heads ...attest.Head) (*Verification, error) {
	v := newVerifier(heads)
	log, err := readLog(dataDir)
	if err != nil {
		return v.finish(v.noteLog(err))
	}
	defer log.Close()
	v.CleanStop, v.TornBytes = log.Tail().CleanStop, log.Tail().TornBytes

	stored, why, err := indexDir{path: dataDir.Index(), readOnly: true}.load(log)
	if stored != nil {
		defer stored.Close()
	}
	if err := v.noteCheckpoint(stored, why, err); err != nil {
		return nil, err
	}
	return v.finish(v.verifyLog(ctx, log, progress))
}

// VerifyCopy is Verify for a data directory without an index, whose log was copied up to the committed block at end.
func VerifyCopy(ctx context.Context, dataDir datadir.Dir, end wal.Position, progress func(done, total uint64)) (*Verification, error) {
	v := newVerifier(nil)
	log, err := readLog(dataDir)
	if err != nil {
		return v.finish(v.noteLog(err))
	}
	defer log.Close()
	log.MarkCommitted(end)
	v.Index = indexMissing
	return v.finish(v.verifyLog(ctx, log, progress))
}

// VerifyRunning is Verify for a running broker's log and a checkpoint from [index.State.ReadOnlyState], which the caller
// closes.
func VerifyRunning(ctx context.Context, log *wal.Reader, checkpoint *index.State, progress func(done, total uint64), heads ...attest.Head) (*Verification, error) {
	v := newVerifier(heads)
	v.running = true
	why, err := checkAgainstLog(log, checkpoint)
	if err := v.noteCheckpoint(checkpoint, why, err); err != nil {
		return nil, err
	}
	return v.finish(v.verifyLog(ctx, log, progress))
}

type verifier struct {
	Verification
	log *wal.Reader
	// stored is the checkpoint to compare with, or nil, and fresh is the state that is being rebuilt from the log.
	stored  *index.State
	fresh   *index.State
	decoder record.Decoder
	heads   []attest.Head
	running bool
	// snapshots has the snapshot files in which no fault has been found, by record.
	snapshots map[uint64]logdir.Snapshot
}

func newVerifier(heads []attest.Head) *verifier {
	return &verifier{heads: heads, Verification: Verification{Index: indexUnchecked, Problems: []Problem{}}}
}

func (v *verifier) finish(err error) (*Verification, error) {
	if err != nil {
		return nil, err
	}
	result := v.Verification
	result.OK = len(result.Problems) == 0 && (result.Heads > 0 || len(v.heads) == 0)
	return &result, nil
}

// noteCheckpoint records the result of checking the checkpoint against the log.
func (v *verifier) noteCheckpoint(stored *index.State, why string, err error) error {
	switch {
	case err != nil:
		return v.noteLog(err)
	case why == whyMissing, why == whyOld, why == "" && stored.Record() == 0:
		v.Index = indexMissing
	case why != "":
		v.noteIndex(why)
	default:
		v.stored, v.IndexRecord = stored, uint64(stored.Record())
	}
	return nil
}

// verifyLog folds the whole log into a temporary index, and checks the log on the way.
func (v *verifier) verifyLog(ctx context.Context, log *wal.Reader, progress func(done, total uint64)) (err error) {
	if v.fresh, err = index.OpenTemporary(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, v.fresh.Close()) }()

	if err := v.checkHeads(ctx, log); err != nil {
		return err
	}
	if err := v.listSnapshots(log); err != nil {
		return err
	}
	kept := log.Kept()
	if v.Base = kept.Base; v.Base > 0 {
		if err := restoreSnapshot(log, v.fresh, v.Base); err != nil {
			return v.noteLog(err)
		}
		if err := v.checkState(nil); err != nil {
			return err
		}
	}
	var end wal.Position
	meter := progressMeter{report: progress, from: v.Base, to: log.End().Record}
	v.log = log
	err = log.Verify(ctx, v.checkRecord, func(at wal.Position) error {
		end = at
		meter.reached(at.Record)
		if at.Record > v.Base && v.fresh.CheckpointDue() {
			return v.fresh.Checkpoint(at)
		}
		return nil
	})
	v.Blocks, v.Records, v.Chain = end.Block, end.Record, hex.EncodeToString(end.Chain[:])
	if chunks, only := errors.AsType[logdir.DamagedChunks](err); only {
		v.noteChunks(chunks)
	} else if err != nil {
		return v.noteLog(withRemedy(err))
	}
	v.checkBase(log)
	if err := v.noteSnapshotsAfter(end.Record); err != nil {
		return err
	}
	if v.Digest = v.fresh.Digest(); kept.Payloads == 0 {
		return nil
	}
	if err := v.fresh.Checkpoint(end); err != nil {
		return err
	}
	return v.checkReferences(ctx, log, kept)
}

// checkReferences checks that retention has left all that the last state refers to.
func (v *verifier) checkReferences(ctx context.Context, log *wal.Reader, kept wal.Kept) error {
	needs := reference.NewSet()
	defer needs.Close()
	if err := needs.Add(v.fresh); err != nil {
		return err
	}
	for n := range needs.Records.Between(1, kept.Payloads) {
		if err := ctx.Err(); err != nil {
			return err
		}
		_, err := log.Record(n)
		if err == nil && needs.Payloads.Contains(n) {
			_, err = log.Payload(n)
		}
		switch {
		case err == nil, errors.Is(err, wal.ErrErased), v.PayloadsDamaged > 0 && log.Damaged().Contains(n):
		case !errors.Is(err, wal.ErrNotKept):
			return v.noteLog(err)
		case log.Kept() == kept: // else a running broker has run retention meanwhile
			v.note(Problem{Part: logPart, Record: n,
				Message: fmt.Sprintf("the state refers to record %d, but that or its payload is missing; restore the log's relics from a backup", n)})
		}
	}
	return needs.Err()
}

func (v *verifier) checkRecord(r wal.Record, payload []byte) error {
	decoded, err := v.decoder.DecodeRecord(r.Number, r.Body)
	if err != nil {
		return err
	}
	matches := true
	switch {
	case !r.HasPayload:
		hash := record.RefsOf(decoded).Payload
		matches = hash == nil || *hash == record.Hash{}
	case payload != nil:
		v.Payloads++
		matches = record.IsPayloadOf(decoded, payload)
	case v.log.Damaged().Contains(r.Number):
		v.PayloadsDamaged++
	default:
		v.PayloadsGone++
	}
	if !matches {
		v.note(Problem{Part: logPart, Record: r.Number,
			Message: fmt.Sprintf("the payload of record %d does not match the hash in the record; restore the log from a backup", r.Number)})
	}
	if r.Number <= v.Base {
		return nil
	}
	if r.Number > uint64(v.fresh.Record())+1 {
		return fmt.Errorf("retention has overtaken the check, and record %d is %w; try again", v.fresh.Record()+1, wal.ErrNotKept)
	}
	if err := v.fresh.Apply(record.Number(r.Number), record.Time(r.Time), decoded); err != nil {
		return err
	}
	if err := checkpointIfFull(v.log, v.fresh); err != nil {
		return err
	}
	v.noteBaseReason(decoded)
	return v.checkState(decoded)
}

// checkState compares the rebuilt state, whose last record is r, with any snapshot or checkpoint of that record.
func (v *verifier) checkState(r record.Record) error {
	if err := v.checkSnapshots(r); err != nil {
		return err
	}
	if v.stored != nil && uint64(v.fresh.Record()) == v.IndexRecord {
		v.Index = indexAgrees
		if err := index.Compare(v.fresh, v.stored); datadir.IsSystemError(err) {
			return err
		} else if err != nil {
			v.noteIndex(fmt.Sprintf("the index disagrees with a replay of the log at record %d: %v", v.IndexRecord, err))
		}
	}
	return nil
}

// noteLog turns damage into a Problem, and returns any other error.
func (v *verifier) noteLog(err error) error {
	if !errors.Is(err, wal.ErrDamaged) {
		return err
	}
	problem := Problem{Part: logPart, Message: err.Error()}
	if damage, ok := errors.AsType[*wal.DamageError](err); ok {
		problem.File, problem.Offset = damage.Path, damage.Offset
	}
	v.note(problem)
	return nil
}

// noteChunks leaves room in the list for other problems, which are more serious.
func (v *verifier) noteChunks(chunks logdir.DamagedChunks) {
	for _, c := range chunks[:min(len(chunks), maxProblems/2)] {
		first, last := c.Records[0], c.Records[len(c.Records)-1]
		v.note(Problem{
			Part: logPart, File: c.Path, Offset: c.Offset, Record: first, LastRecord: last, Payloads: len(c.Records),
			Message: fmt.Sprintf("%s, byte %d: %s, so the payloads of records %d to %d cannot be read; repair it with "+
				"spoor verify --repair --from BACKUP, or see what spoor verify --salvage would give up"+
				" (a node of a cluster repairs itself once it runs; if it cannot and the others have a majority, empty the data directory instead)", c.Path, c.Offset, c.Reason, first, last),
		})
	}
}

func (v *verifier) noteIndex(why string) {
	v.Index = indexDamaged
	v.note(Problem{Part: indexPart, Message: why + "; delete the index directory while the broker is stopped, and it is rebuilt from the log"})
}

func (v *verifier) note(p Problem) {
	if len(v.Problems) < maxProblems {
		v.Problems = append(v.Problems, p)
	}
}
