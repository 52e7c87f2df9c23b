package retention

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/archive"
	"github.com/spoormq/spoor/wal/logdir"
)

// leaderActions are the changes that leaders have made to their own files and logged, and that this node has not made yet.
//
// A manager reads the log only from its latest snapshot on. So that a restart forgets no erasure, no snapshot is added while an
// erasure before it is pending. A forgotten truncation is made up for by the next one.
type leaderActions struct {
	// clustered says that the log belongs to a cluster, or once did.
	clustered         bool
	erasures          []record.Number
	truncation        *record.Shorten
	retryTruncationAt time.Time
	snapshots         []*record.Snapshot
	// leftovers says that an erasure has yet to remove the leftovers; see removeLeftovers.
	leftovers bool
}

func (m *Manager) inCluster() bool { return m.options.FetchSnapshot != nil }

// erasedName is the file that records the last erasure that this node has finished. It is in the index's directory, and so is
// removed when the log is replaced. Without it, erasures are repeated, which costs only the torn tails kept since.
const erasedName = "erased"

func (m *Manager) erasedPath() string {
	return filepath.Join(m.dir.Index(), erasedName)
}

func (m *Manager) hasErased(start record.Number) bool {
	text, _ := os.ReadFile(m.erasedPath())
	last, _ := strconv.ParseUint(string(text), 10, 64)
	return uint64(start) <= last
}

// markErased must not skip an earlier erasure that is still pending.
func (m *Manager) markErased(start record.Number) {
	if d := &m.leaderActions; d.clustered && (len(d.erasures) == 0 || d.erasures[0] >= start) {
		_ = os.WriteFile(m.erasedPath(), strconv.AppendUint(nil, uint64(start), 10), 0o600)
	}
}

func (m *Manager) noteLeaderAction(r record.Record) {
	d := &m.leaderActions
	if !d.clustered {
		return
	}
	switch r := r.(type) {
	case *record.EraseEnd:
		d.erasures = append(d.erasures, r.Of)
		d.leftovers = m.inCluster() && (m.log.Kept().Payloads > 0 || d.truncation != nil)
	case *record.Shorten:
		d.truncation, d.retryTruncationAt = r, time.Time{}
	case *record.Snapshot:
		d.snapshots = append(d.snapshots, r)
	}
}

// applyLeaderActions applies the pending actions. A leader may have some left from its time as a follower, and a broker that was
// detached from its cluster may have erasures.
func (m *Manager) applyLeaderActions(ctx context.Context) error {
	d := &m.leaderActions
	for ; len(d.erasures) > 0; d.erasures = d.erasures[1:] {
		if err := m.applyErasure(ctx, d.erasures[0]); err != nil {
			return err
		}
	}
	if !m.inCluster() {
		d.snapshots = nil
		return nil
	}
	if m.options.Erased != nil && !d.leftovers {
		m.options.Erased(m.schedule.seen)
	}
	if d.truncation != nil && time.Now().After(d.retryTruncationAt) && len(m.Holds()) == 0 && (d.leftovers || !m.waitsForLease()) {
		switch err := m.applyTruncation(ctx, d.truncation); {
		case err == nil:
			d.truncation = nil
		case errors.Is(err, ErrHeld):
		case errors.Is(err, errNoSnapshot) && ctx.Err() == nil:
			m.logger.Warn("cannot remove the history that the leader has removed; will try again", "error", err)
			d.retryTruncationAt = time.Now().Add(retryAfter)
		default:
			return err
		}
	}
	for ; len(d.snapshots) > 0; d.snapshots = d.snapshots[1:] {
		// A missing snapshot is not fatal: retention can use a later one.
		if err := m.fetch(ctx, d.snapshots[0]); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			m.logger.Info("skipping a snapshot that cannot be fetched from the other nodes", "record", d.snapshots[0].Of, "error", err)
		}
	}
	return nil
}

// applyErasure needs no permit. An erasure never ends under a legal hold, so any hold was placed after it.
func (m *Manager) applyErasure(ctx context.Context, start record.Number) error {
	if m.hasErased(start) {
		return nil
	}
	numbers, err := m.erasureList(ctx, start)
	if errors.Is(err, wal.ErrNotKept) {
		return nil // retention has passed it, which happens only after the erasure is applied
	}
	if err != nil {
		return err
	}
	return m.changeFiles(ctx, func(mt *archive.Maintenance) error {
		m.log.RevokeLeases()
		if err := mt.Erase(ctx, numbers); err != nil {
			return err
		}
		if _, err := mt.RemoveTornTails(m.dir.Torn()); err != nil {
			return err
		}
		m.markErased(start)
		m.logger.Info("erased what the leader has erased", "erasure", start, "payloads", len(numbers))
		return nil
	})
}

var errNoSnapshot = errors.New("cannot get the snapshot")

func (m *Manager) applyTruncation(ctx context.Context, logged *record.Shorten) error {
	kept := m.log.Kept()
	to := wal.Kept{Base: max(kept.Base, uint64(logged.Records)), Time: kept.Time, Payloads: max(kept.Payloads, uint64(logged.Payloads))}
	if to == kept {
		return nil // if the truncation was interrupted, a sweep finishes it
	}
	for _, horizon := range [][2]uint64{{kept.Base, to.Base}, {kept.Payloads, to.Payloads}} {
		if horizon[0] == horizon[1] {
			continue
		}
		if err := m.fetchAt(ctx, horizon[1]); err != nil {
			return fmt.Errorf("%w of record %d: %w", errNoSnapshot, horizon[1], err)
		}
	}
	if to.Base != kept.Base {
		base, err := m.log.Record(to.Base)
		if to.Time = base.Time; err != nil {
			return err
		}
	}
	return ignore(m.truncate(ctx, to, logged.Why, true), errYielded)
}

// fetchAt fetches the snapshot taken at a record, unless this node has it.
func (m *Manager) fetchAt(ctx context.Context, of uint64) error {
	if _, err := os.Stat(m.log.SnapshotAt(of).Path); err == nil {
		return nil
	}
	logged, err := m.snapshotRecord(ctx, of)
	if err != nil {
		return err
	}
	return m.fetch(ctx, logged)
}

// snapshotRecord returns the Snapshot record that has a snapshot's size and hash.
func (m *Manager) snapshotRecord(ctx context.Context, of uint64) (found *record.Snapshot, _ error) {
	err := scan(ctx, m.log, of+1, func(_ wal.Record, r record.Record) error {
		if s, ok := r.(*record.Snapshot); ok && uint64(s.Of) == of {
			found = s
			return logdir.ErrStop
		}
		return nil
	})
	if found == nil {
		return nil, errors.Join(errors.New("the log has no record of that snapshot"), err)
	}
	return found, nil
}

// fetch copies a snapshot from another node. One made here would have the same state but other bytes, and so not the logged hash.
func (m *Manager) fetch(ctx context.Context, s *record.Snapshot) error {
	of := uint64(s.Of)
	if _, err := os.Stat(m.log.SnapshotAt(of).Path); err == nil || of < m.log.Kept().Base {
		return nil
	}
	err := m.options.FetchSnapshot(ctx, of, func(from io.Reader) error {
		return m.storage.AddSnapshot(of, func(w io.Writer) error {
			file := &hashingWriter{check: m.checkFreeSpace, hash: sha256.New()}
			if _, err := io.Copy(io.MultiWriter(file, w), io.LimitReader(from, int64(s.Size))); err != nil {
				return err
			}
			if record.Hash(file.hash.Sum(nil)) != s.FileHash {
				return fmt.Errorf("its snapshot of record %d does not have the hash that the log records", of)
			}
			return nil
		})
	})
	if err == nil && of > m.schedule.latest {
		m.schedule.latest = of
	}
	return err
}
