package retention

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"slices"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

const (
	// defaultSnapshotEvery is an effort that folds in under a second.
	defaultSnapshotEvery = 3_000_000
	recordEffort         = 4
	// A snapshot takes about 5 bytes a row, and the log at least 20 for each
	// unit of effort that adds rows. So a backlog stretches the interval once it
	// has more rows than this many times the effort.
	rowsPerEffort = 2

	// Retention moves from snapshot to snapshot, so there are about this many within its age and within its size.
	agedSnapshots  = 30
	sizedSnapshots = 16
	// A snapshot for the sake of size waits until the log has grown by this many times the last one.
	logPerSnapshot = 8
)

// schedule follows the log, to tell how long the fold from the latest snapshot would take.
type schedule struct {
	begun bool
	// latest is the record of the latest snapshot, and rows the size of its state.
	latest, rows uint64
	// effort sums the records after it, up to seen.
	effort, seen uint64
	// news says that one of them is not the keeper's own, and newsTime is the time of the first.
	news     bool
	newsTime record.Time
	// size is the latest snapshot's, and written what the log had written by then.
	size, written int64
	decoder       record.Decoder
}

// effort estimates the work of applying a record, by the number of entries that it moves.
func effort(r record.Record) uint64 {
	switch r.(type) {
	case *record.Nack, *record.Discard, *record.ReplayPass:
		return recordEffort // a Nack moves nothing, and the other two are rare
	}
	refs := record.RefsOf(r)
	moved := len(refs.Items)
	if refs.Route != nil {
		moved += len(refs.Route.Targets)
	}
	return recordEffort + uint64(moved)
}

func (k *Keeper) snapshotIfDue(ctx context.Context) error {
	if err := k.follow(ctx); err != nil {
		return err
	}
	clock, err := k.node.Clock(ctx)
	if err != nil {
		return err
	}
	s, o, disk := &k.schedule, k.limitsInForce(), k.gauge.read()
	limit := min(disk.limit, cmp.Or(o.PayloadMaxSize, disk.limit))
	switch {
	case !s.news:
		return nil
	case s.effort >= max(k.options.SnapshotEvery, s.rows/rowsPerEffort):
	case limit > 0 && k.storage.Written()-s.written >= max(limit/sizedSnapshots, logPerSnapshot*s.size):
	case clock.Now.UTC().Sub(s.newsTime.UTC()) >= o.PayloadMaxAge/agedSnapshots:
	default:
		return nil
	}
	return k.snapshot(ctx)
}

// follow brings the schedule up to the end of the log. The first time, it also
// drops a snapshot that a crash left without its record.
func (k *Keeper) follow(ctx context.Context) error {
	s := &k.schedule
	vouched := s.begun
	if !s.begun {
		all, err := k.log.Snapshots()
		if err != nil {
			return err
		}
		*s, k.duties = schedule{}, duties{shared: k.options.FetchSnapshot != nil || len(inForce[*record.Members](k)) > 0}
		if len(all) > 0 {
			s.latest = all[len(all)-1].Record
		}
		s.latest = max(s.latest, k.log.Kept().Base)
		s.seen, vouched = s.latest, s.latest == k.log.Kept().Base
	}
	err := k.log.Scan(ctx, s.seen+1, func(stored wal.Record) error {
		r, err := s.decoder.Decode(stored.Body)
		k.noteDuty(r)
		switch r := r.(type) {
		case *record.Snapshot:
			vouched = vouched || uint64(r.Of) == s.latest
		case *record.Shorten:
		case *record.Retention:
			k.noteRetention(r, record.Number(stored.Number))
		default:
			s.news, s.newsTime = true, cmp.Or(s.newsTime, record.Time(stored.Time))
		}
		s.effort, s.seen = s.effort+effort(r), stored.Number
		return err
	})
	if err != nil {
		return err
	}
	if s.begun = vouched; vouched {
		return nil
	}
	if err := k.upkeep(ctx, func(u *wal.Upkeep) error { return u.RemoveSnapshot(s.latest) }); err != nil {
		return err
	}
	return k.follow(ctx)
}

// Snapshot takes a snapshot now.
func (k *Keeper) Snapshot(ctx context.Context) error {
	k.work.Lock()
	defer k.work.Unlock()
	if err := k.follow(ctx); err != nil {
		return err
	}
	return k.snapshot(ctx)
}

func (k *Keeper) snapshot(ctx context.Context) error {
	view, err := k.node.View(ctx)
	if err != nil {
		return err
	}
	defer view.Close()
	of := uint64(view.Record())
	if k.schedule.begun && of == k.schedule.latest {
		return nil
	}
	size, err := k.addSnapshot(ctx, view)
	if err != nil {
		// The file may be there without its record.
		k.schedule.begun = false
		return err
	}
	// The records that no look has seen yet are this leader's own, and so hold no duty.
	k.schedule = schedule{begun: true, latest: of, seen: of, rows: view.Rows(), size: size, written: k.storage.Written()}
	return nil
}

// addSnapshot writes a checkpointed state to its file, and then logs the record that vouches for it.
func (k *Keeper) addSnapshot(ctx context.Context, state *index.State) (size int64, _ error) {
	file := &measured{check: func() error { return errors.Join(ctx.Err(), k.checkRoom()) }, hash: sha256.New()}
	err := k.storage.AddSnapshot(uint64(state.Record()), func(w io.Writer) error { return state.WriteSnapshot(io.MultiWriter(file, w)) })
	if err == nil {
		err = k.note(ctx, &record.Snapshot{Of: state.Record(), Digest: state.Digest(), Size: file.size, FileHash: record.Hash(file.hash.Sum(nil))})
	}
	return int64(file.size), err
}

// thinSnapshots removes those that only the payloads' horizon needed, which has
// moved on from the given record. Enough stay for short folds and for the records' horizon.
func (k *Keeper) thinSnapshots(u *wal.Upkeep, from uint64) error {
	all, err := k.log.Snapshots()
	kept := k.log.Kept()
	for i := 1; err == nil && i+1 < len(all) && all[i].Record < kept.Payloads; i++ {
		before, after := all[i-1].Record, all[i+1].Record
		if all[i].Record < from || before < kept.Base || after-before > k.options.SnapshotEvery/recordEffort/4 {
			continue
		}
		first, errFirst := k.log.Record(before)
		last, errLast := k.log.Record(after)
		if err = errors.Join(errFirst, errLast); err == nil && last.Time-first.Time <= (k.limitsInForce().MaxAge/agedSnapshots).Microseconds() {
			err = u.RemoveSnapshot(all[i].Record)
			all, i = slices.Delete(all, i, i+1), i-1
		}
	}
	return err
}

// measured takes the size and the hash of what is written, until its check fails.
type measured struct {
	check func() error
	hash  hash.Hash
	size  uint64
}

func (m *measured) Write(b []byte) (int, error) {
	m.size += uint64(len(b))
	m.hash.Write(b)
	return len(b), m.check()
}
