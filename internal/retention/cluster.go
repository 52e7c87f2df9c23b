package retention

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// duties are what leaders have done to their own files, as the log tells, and this node has yet to.
//
// A keeper reads the log from its latest snapshot on. So that a restart forgets
// no duty, no snapshot is added while an erasure before it is undone. A shortening
// that is forgotten is made up for by the next.
type duties struct {
	// shared says that the log is a cluster's, or has been.
	shared    bool
	erasures  []record.Number
	shorten   *record.Shorten
	shortenAt time.Time
	snapshots []*record.Snapshot
	// leftovers says that an erasure has yet to remove those.
	leftovers bool
}

// erasedName is a file with the last erasure that this node has finished. It lies
// with the index, and so goes when the log is replaced. Without it, erasures are
// done again, which harms nothing but the torn tails that were kept since.
const erasedName = "erased"

func (k *Keeper) erasedPath() string {
	return filepath.Join(k.dir.Index().String(), erasedName)
}

func (k *Keeper) hasErased(start record.Number) bool {
	text, _ := os.ReadFile(k.erasedPath())
	last, _ := strconv.ParseUint(string(text), 10, 64)
	return uint64(start) <= last
}

// markErased must not pass over an earlier erasure that is still to be done.
func (k *Keeper) markErased(start record.Number) {
	if d := &k.duties; d.shared && (len(d.erasures) == 0 || d.erasures[0] >= start) {
		_ = os.WriteFile(k.erasedPath(), strconv.AppendUint(nil, uint64(start), 10), 0o600)
	}
}

func (k *Keeper) noteDuty(r record.Record) {
	d := &k.duties
	if !d.shared {
		return
	}
	switch r := r.(type) {
	case *record.EraseEnd:
		d.erasures = append(d.erasures, r.Of)
		d.leftovers = k.options.FetchSnapshot != nil && (k.log.Kept().Payloads > 0 || d.shorten != nil)
	case *record.Shorten:
		d.shorten, d.shortenAt = r, time.Time{}
	case *record.Snapshot:
		d.snapshots = append(d.snapshots, r)
	}
}

// obey does a cluster's duties. A leader has some too, left from its time as
// a follower, and a broker that was detached from its cluster may have erasures.
func (k *Keeper) obey(ctx context.Context) error {
	d, alone := &k.duties, k.options.FetchSnapshot == nil
	for ; len(d.erasures) > 0; d.erasures = d.erasures[1:] {
		if err := k.eraseAsTold(ctx, d.erasures[0]); err != nil {
			return err
		}
	}
	if alone {
		d.snapshots = nil
		return nil
	}
	if k.options.Erased != nil && !d.leftovers {
		k.options.Erased(k.schedule.seen)
	}
	if d.shorten != nil && time.Now().After(d.shortenAt) && len(k.Holds()) == 0 && (d.leftovers || !k.waitsForLease()) {
		switch err := k.shortenAsTold(ctx, d.shorten); {
		case err == nil:
			d.shorten = nil
		case errors.Is(err, ErrHeld):
		case errors.Is(err, errNoSnapshot) && ctx.Err() == nil:
			k.logger.Warn("cannot shorten history as the leader has; will try again", "error", err)
			d.shortenAt = time.Now().Add(retryAfter)
		default:
			return err
		}
	}
	for ; len(d.snapshots) > 0; d.snapshots = d.snapshots[1:] {
		// Retention will do with a later one.
		if err := k.fetch(ctx, d.snapshots[0]); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			k.logger.Info("going without a snapshot of the leader's", "record", d.snapshots[0].Of, "error", err)
		}
	}
	return nil
}

// eraseAsTold asks for no permit. An erasure never ends under a legal hold, so any hold came after it.
func (k *Keeper) eraseAsTold(ctx context.Context, start record.Number) error {
	if k.hasErased(start) {
		return nil
	}
	numbers, err := k.erasureList(ctx, start)
	if errors.Is(err, wal.ErrNotKept) {
		return nil // history was shortened past it, which comes after erasing
	}
	if err != nil {
		return err
	}
	return k.upkeep(ctx, func(u *wal.Upkeep) error {
		u.RevokeLeases()
		if err := u.Erase(ctx, numbers); err != nil {
			return err
		}
		if _, err := u.RemoveTornTails(k.dir.Torn()); err != nil {
			return err
		}
		k.markErased(start)
		k.logger.Info("erased what the leader has erased", "erasure", start, "payloads", len(numbers))
		return nil
	})
}

var errNoSnapshot = errors.New("cannot get the snapshot")

func (k *Keeper) shortenAsTold(ctx context.Context, told *record.Shorten) error {
	kept := k.log.Kept()
	to := wal.Kept{Base: max(kept.Base, uint64(told.Records)), Time: kept.Time, Payloads: max(kept.Payloads, uint64(told.Payloads))}
	if to == kept {
		return nil // a sweep finishes what was interrupted
	}
	for _, horizon := range [][2]uint64{{kept.Base, to.Base}, {kept.Payloads, to.Payloads}} {
		if horizon[0] == horizon[1] {
			continue
		}
		if err := k.fetchAt(ctx, horizon[1]); err != nil {
			return fmt.Errorf("%w of record %d: %w", errNoSnapshot, horizon[1], err)
		}
	}
	if to.Base != kept.Base {
		base, err := k.log.Record(to.Base)
		if to.Time = base.Time; err != nil {
			return err
		}
	}
	if err := k.shorten(ctx, to, told.Why, true); !errors.Is(err, errGaveWay) {
		return err
	}
	return nil
}

var errVouched = errors.New("found the snapshot's record")

// fetchAt is fetch for the snapshot of a record.
func (k *Keeper) fetchAt(ctx context.Context, of uint64) error {
	if _, err := os.Stat(k.log.SnapshotAt(of).Path); err == nil {
		return nil
	}
	vouching, err := k.snapshotRecord(ctx, of)
	if err != nil {
		return err
	}
	return k.fetch(ctx, vouching)
}

// snapshotRecord returns the record that vouches for a snapshot.
func (k *Keeper) snapshotRecord(ctx context.Context, of uint64) (found *record.Snapshot, _ error) {
	var decoder record.Decoder
	err := k.log.Scan(ctx, of+1, func(stored wal.Record) error {
		r, err := decoder.Decode(stored.Body)
		if s, ok := r.(*record.Snapshot); ok && uint64(s.Of) == of {
			found, err = s, errVouched
		}
		return err
	})
	if found == nil {
		return nil, errors.Join(errors.New("no record vouches for it"), err)
	}
	return found, nil
}

// fetch gets a snapshot from another node. Its own would hold the same state in other bytes than the log vouches for.
func (k *Keeper) fetch(ctx context.Context, s *record.Snapshot) error {
	of := uint64(s.Of)
	if _, err := os.Stat(k.log.SnapshotAt(of).Path); err == nil || of < k.log.Kept().Base {
		return nil
	}
	err := k.options.FetchSnapshot(ctx, of, func(from io.Reader) error {
		return k.storage.AddSnapshot(of, func(w io.Writer) error {
			file := &measured{check: k.checkRoom, hash: sha256.New()}
			if _, err := io.Copy(io.MultiWriter(file, w), io.LimitReader(from, int64(s.Size))); err != nil {
				return err
			}
			if !slices.Equal(file.hash.Sum(nil), s.FileHash[:]) {
				return fmt.Errorf("its snapshot of record %d is not the file whose hash the log holds", of)
			}
			return nil
		})
	})
	if err == nil && of > k.schedule.latest {
		k.schedule.latest = of
	}
	return err
}
