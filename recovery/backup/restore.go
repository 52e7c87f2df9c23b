package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
)

// Restored says where a restore has stopped.
type Restored struct {
	// Record is the last one taken from the backup, which ends at BackupRecord.
	Record       uint64    `json:"record"`
	Time         time.Time `json:"time"`
	BackupRecord uint64    `json:"backup_record"`
	// Erased counts the payloads that were left out because of an erasure.
	Erased uint64 `json:"erased"`
	// Damaged counts the payloads that were damaged before they were backed up.
	Damaged uint64 `json:"damaged,omitempty"`
	Reconciled
}

// Restore makes a new data directory from a backup, up to the last whole
// command at or before until, or else the end. It can be run again after a crash.
func Restore(ctx context.Context, s Store, dataDir string, until replay.When, o Options) (*Restored, error) {
	// A mistyped source must not leave a directory behind.
	if _, err := readManifest(ctx, s); err != nil {
		return nil, err
	}
	d, stage := o.Disk, filepath.Join(dataDir, datadir.RestoringName)
	if err := d.MakeDir(dataDir); err != nil {
		return nil, err
	}
	lock, err := lockDataDir(ctx, dataDir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := checkUnused(dataDir); err != nil {
		return nil, err
	}
	fetched, made := filepath.Join(stage, "fetched"), filepath.Join(stage, "made")
	if err := d.Remove(made); err != nil {
		return nil, err
	}
	m, err := fetch(ctx, s, fetched, &o)
	if err != nil {
		return nil, err
	}
	result, erased, err := branchAt(ctx, m, fetched, filepath.Join(made, datadir.LogName), until)
	if err != nil {
		return nil, err
	}
	reconciled, err := reconcile(ctx, made, erased, record.Erased, &o, func(gap record.Number) record.Record {
		return &record.Restore{From: s.String(), Last: record.Number(result.Record), Gap: gap, By: o.actor()}
	})
	if err != nil {
		return nil, err
	}
	result.Discarded, result.Notes = reconciled.Discarded, append(result.Notes, reconciled.Notes...)
	v, err := verifyStaged(ctx, made, &o, true)
	if err != nil {
		return nil, err
	}
	if result.Damaged = v.PayloadsDamaged; result.Damaged > 0 {
		result.notef("%d payloads were damaged before they were backed up; the broker parks their messages, and spoor verify lists them", result.Damaged)
	}
	// The download is removed first, since it may contain erased payloads.
	if err := errors.Join(d.Remove(fetched), d.Remove(filepath.Join(made, datadir.IndexName))); err != nil {
		return nil, err
	}
	// This fails if a broker has meanwhile begun a log there.
	if err := d.Rename(filepath.Join(made, datadir.LogName), filepath.Join(dataDir, datadir.LogName)); err != nil {
		return nil, err
	}
	return result, d.Remove(stage)
}

func checkUnused(dataDir string) error {
	entries, err := os.ReadDir(dataDir)
	for _, entry := range entries {
		if name := entry.Name(); name != datadir.RestoringName && name != "lost+found" {
			return fmt.Errorf("%s already contains %s, and a restore overwrites nothing; name a new directory with --data", dataDir, name)
		}
	}
	return err
}

// branchAt copies the downloaded log up to the restore point, and returns the records up to there that any erasure covers.
func branchAt(ctx context.Context, m *manifest, from, to string, until replay.When) (*Restored, []uint64, error) {
	log, err := wal.OpenReader(from)
	if err != nil {
		return nil, nil, err
	}
	defer log.Close()
	end, err := m.end()
	if log.MarkCommitted(end); err != nil || log.End() != end {
		return nil, nil, fmt.Errorf("%w: its files do not end where its manifest says", ErrDamaged)
	}
	periods, err := recovery.ClockPeriods(ctx, log)
	if err != nil {
		return nil, nil, err
	}
	last, err := restorePoint(log, periods, m, until)
	if err != nil {
		return nil, nil, err
	}
	all, err := log.Erasures()
	if err != nil {
		return nil, nil, err
	}
	// Scan the records too: an erasure is logged before its file is written, and on a follower so is its end.
	var decoder record.Decoder
	later := undone{holds: map[record.Number]string{}}
	err = log.Scan(ctx, log.Kept().Base+1, func(stored wal.Record) error {
		r, err := decoder.Decode(stored.Body)
		if all = appendErased(all, r); stored.Number > last.Number {
			later.add(record.Number(stored.Number), r)
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	erased := slices.DeleteFunc(sortedSet(all), func(n uint64) bool { return n > last.Number })
	_, err = wal.Branch(ctx, log, to, last.Number)
	result := &Restored{Record: last.Number, Time: periods.Wall(record.Time(last.Time)), BackupRecord: m.Record, Erased: uint64(len(erased))}
	later.addNotes(&result.Reconciled)
	return result, erased, err
}

// restorePoint returns the last record at or before until that ends a command.
func restorePoint(log *wal.Reader, periods record.ClockPeriods, m *manifest, until replay.When) (_ wal.Record, err error) {
	n := m.Record
	switch {
	case until.Record > n:
		return wal.Record{}, fmt.Errorf("the backup ends at record %d, before record %d; leave --until out to restore all of it", n, until.Record)
	case until.Record > 0:
		n = until.Record
	case until.Time.After(m.Time.AddDate(0, 0, 1)) && periods.OccursInEarlierPeriod(until.Time):
		// The clock may have been behind at the end, and then all that followed that time would be restored too.
		return wal.Record{}, fmt.Errorf("the backup ends at %s, but its broker showed %s before its clock was set back; name a record, or leave --until out to restore all of it",
			m.Time.Format(time.RFC3339), until)
	case !until.IsZero():
		if n, err = log.RecordAt(int64(periods.LogTime(until.Time))); err != nil && !errors.Is(err, wal.ErrNotKept) {
			return wal.Record{}, err
		}
	}
	for kept := log.Kept(); n >= m.Earliest; n-- {
		if n == kept.Base {
			return wal.Record{Number: n, Time: kept.Time}, nil
		}
		if r, err := log.Record(n); err != nil || r.EndsCommand {
			return r, err
		}
	}
	return wal.Record{}, fmt.Errorf("the backup has no whole state that early: it reaches from record %d to record %d, of %s; name a later point, or an older backup",
		m.Earliest, m.Record, m.Time.Format(time.RFC3339))
}

// verifyStaged verifies a data directory that is about to be installed. Any problem outside the index is an
// error, except that a restore allows the damaged payloads that its backup has.
func verifyStaged(ctx context.Context, dataDir string, o *Options, allowDamagedPayloads bool) (*recovery.Verification, error) {
	v, err := recovery.Verify(ctx, datadir.Dir(dataDir), o.meter("verifying", "records"))
	if err != nil {
		return nil, err
	}
	for _, p := range v.Problems {
		if p.Part != datadir.IndexName && (p.Payloads == 0 || !allowDamagedPayloads) {
			return nil, fmt.Errorf("the result fails verification, and has not been installed: %s", p.Message)
		}
	}
	return v, nil
}

// checkUsers ends each note about changes to users and permissions that a restored or salvaged log lacks.
const checkUsers = "a deleted user, an old password or a revoked permission may work again, so check spoor user list before you start the broker"

// undone collects the access changes and legal holds that a restore to an earlier point undoes.
type undone struct {
	accessChanges int
	holds         map[record.Number]string
}

func (u *undone) add(n record.Number, r record.Record) {
	switch r := r.(type) {
	case *record.UserSet, *record.UserDelete, *record.Grant, *record.Revoke:
		u.accessChanges++
	case *record.Hold:
		u.holds[n] = r.Name
	case *record.HoldRelease:
		delete(u.holds, r.Of)
	}
}

func (u *undone) addNotes(s *Reconciled) {
	if u.accessChanges > 0 {
		s.notef("the later changes to users and permissions are undone (%d): %s", u.accessChanges, checkUsers)
	}
	for _, n := range slices.Sorted(maps.Keys(u.holds)) {
		s.notef("the legal hold %q was placed later, and is not in force; place it again before you start the broker", u.holds[n])
	}
}
