package retention

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/index/reference"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal/logdir"
	"github.com/spoormq/spoor/wal/salvage"
)

const (
	// The pause after a repair that has left damage doubles between these bounds. New damage resets it.
	minRepairPause = time.Second
	maxRepairPause = 5 * time.Minute
	// saveScrubEvery is how much of a scrub's progress a crash may lose.
	saveScrubEvery = 5 * time.Second
)

// A Source is another copy of the log: a node of the cluster, or a backup.
type Source struct {
	// Name is for log lines and errors.
	Name string
	Open func(context.Context) (logdir.Copy, error)
}

// Repairs says what a repair has done.
type Repairs struct {
	// Files names the files under log/ that were replaced, and Left those that are still damaged.
	Files, Left []string
	// Why explains why those could not be repaired.
	Why string
}

// keepRepairing repairs the damage that any read finds, and saves the scrubber's progress.
// It begins with a check of the files that the previous manager knew to be damaged.
func (m *Manager) keepRepairing(ctx context.Context, damaged []string) {
	var saved string
	defer func() { m.saveScrubProgress(saved, slices.Concat(damaged, m.DamagedFiles())) }()
	for _, name := range damaged {
		_ = m.scrubFile(ctx, name, nil) // the next pass reports a failure
	}
	var lastSave, nextTry time.Time
	var payloads *roaring64.Bitmap
	for pause, findings := minRepairPause, uint64(0); ctx.Err() == nil; _ = notify.Sleep(ctx, roundEvery) {
		m.scrubSuspects(ctx)
		newDamage := m.log.Damaged() != payloads || m.scrubber.findings.Load() != findings
		payloads, findings = m.log.Damaged(), m.scrubber.findings.Load()
		if newDamage || time.Since(lastSave) >= saveScrubEvery {
			damaged = m.DamagedFiles()
			saved, lastSave = m.saveScrubProgress(saved, damaged), time.Now()
		}
		if newDamage {
			pause, nextTry = minRepairPause, time.Time{}
		}
		if len(damaged) == 0 || m.options.Peers == nil || time.Now().Before(nextTry) {
			continue
		}
		r := m.Repair(ctx)
		if damaged = r.Left; len(damaged) > 0 && ctx.Err() == nil {
			m.logger.Warn("cannot repair the log from another node; will try again", "files", r.Left, "why", r.Why, "in", pause)
		}
		nextTry, pause = time.Now().Add(pause), min(2*pause, maxRepairPause)
	}
}

// scrubSuspects checks the files in which some read has found damage that the scrubber does not know of.
func (m *Manager) scrubSuspects(ctx context.Context) {
	for _, name := range m.log.SuspectFiles() {
		var known bool
		if m.scrubber.locked(func() { known = m.scrubber.damaged[name] }); !known {
			_ = m.scrubFile(ctx, name, nil) // it stays suspect
		}
	}
}

// Repair repairs the damage that is known, from the given sources and then from the cluster's other nodes.
// No client waits for it. Several may run at once.
func (m *Manager) Repair(ctx context.Context, sources ...Source) (r Repairs) {
	if m.options.Peers != nil {
		sources = append(slices.Clip(sources), m.options.Peers()...)
	}
	var failures []error
	for _, source := range sources {
		if err := m.repairFrom(ctx, source, &r); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", source.Name, err))
		}
	}
	if r.Left = m.DamagedFiles(); len(r.Left) > 0 {
		r.Why = cmp.Or(errors.Join(failures...), errors.New("there is no other copy of the log to repair it from")).Error()
	}
	return r
}

// repairFrom tries each damaged file once, and returns the first failure.
func (m *Manager) repairFrom(ctx context.Context, source Source, r *Repairs) (failure error) {
	if len(m.DamagedFiles()) == 0 {
		return nil
	}
	from, err := source.Open(ctx)
	if err != nil {
		return err
	}
	// List the files again each time, since archiving may carry damage over to another file.
	for tried := map[string]bool{}; ctx.Err() == nil; {
		untried := slices.DeleteFunc(m.DamagedFiles(), func(name string) bool { return tried[name] })
		if len(untried) == 0 {
			return failure
		}
		name := untried[0]
		tried[name] = true
		restored, err := m.repairFile(ctx, name, from)
		switch {
		case err != nil:
			m.scrubber.failures.Add(1)
			failure = cmp.Or(failure, err)
			continue
		case restored.Replaced:
			m.scrubber.repairs.Add(1)
			r.Files = append(r.Files, name)
			m.logger.Warn("repaired a damaged file of the log; check the disk", "file", name, "from", source.Name,
				"records", restored.Records, "payloads", restored.Payloads)
		}
		if restored.Records > 0 {
			// The other copy may still have had payloads that retention has removed here.
			m.work.Lock()
			m.retention.sweeps = sweeps{}
			m.work.Unlock()
		}
		failure = cmp.Or(failure, m.log.RecheckDamage(ctx), m.scrubFile(ctx, name, nil))
	}
	return ctx.Err()
}

func (m *Manager) repairFile(ctx context.Context, name string, from logdir.Copy) (salvage.RepairResult, error) {
	if of, ok := logdir.ParseSnapshotName(name); ok {
		return salvage.RepairResult{Replaced: true}, m.repairSnapshot(ctx, of, from)
	}
	return m.storage.Repair(ctx, name, from, salvage.RepairRules{MatchesHash: record.MatchesPayload, Relics: m.neededRelics, Useful: reference.IsPlainDefinition, Pause: m.checkFreeSpace})
}

// neededRelics returns the records from first to last that the base snapshot refers to.
func (m *Manager) neededRelics(first, last uint64) (*roaring64.Bitmap, error) {
	base, err := recovery.OpenSnapshot(m.log, m.log.SnapshotAt(m.log.Kept().Base))
	if err != nil {
		return nil, err
	}
	needed := roaring64.New()
	err = base.References(func(n record.Number, _ bool) {
		if first <= uint64(n) && uint64(n) <= last {
			needed.Add(uint64(n))
		}
	})
	return needed, errors.Join(err, base.Close())
}

// repairSnapshot needs a byte-identical copy. It fetches the copy before it locks out the manager's other work.
func (m *Manager) repairSnapshot(ctx context.Context, of uint64, from logdir.Copy) error {
	errNoCopy := fmt.Errorf("%w of the snapshot of record %d", salvage.ErrNoIntactCopy, of)
	if !slices.Contains(from.Names, logdir.SnapshotName(of)) {
		return errNoCopy
	}
	logged, err := m.snapshotRecord(ctx, of)
	if err != nil {
		return err
	}
	spool, err := m.storage.Spool()
	if err != nil {
		return err
	}
	defer spool.Close()
	file := &hashingWriter{check: m.checkFreeSpace, hash: sha256.New()}
	if err := from.WriteFile(io.MultiWriter(file, spool), logdir.SnapshotName(of)); err != nil {
		return err
	}
	if record.Hash(file.hash.Sum(nil)) != logged.FileHash {
		return errNoCopy
	}
	m.work.Lock()
	defer m.work.Unlock()
	if _, err := os.Stat(m.log.SnapshotAt(of).Path); err != nil && of != m.log.Kept().Base {
		return nil // retention has removed it meanwhile
	}
	m.retention.unreadable = slices.DeleteFunc(m.retention.unreadable, func(n uint64) bool { return n == of })
	return m.storage.AddSnapshot(of, datadir.From(io.NewSectionReader(spool, 0, int64(file.size))))
}

func (m *Manager) repairLogStart(ctx context.Context) error {
	repaired, err := m.storage.RepairLogStart(ctx)
	if repaired {
		m.scrubber.findings.Add(1)
	}
	if repaired && err == nil {
		m.scrubber.repairs.Add(1)
		m.logger.Warn("repaired a damaged file of the log; check the disk", "file", logdir.LogStartName, "from", "memory")
	}
	return err
}
