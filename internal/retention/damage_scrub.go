package retention

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/logdir"
)

const (
	// DefaultScrubRate is how many bytes of the log are checked per second.
	DefaultScrubRate = 8 << 20
	// scrubBurst is how many are read between two pauses.
	scrubBurst = 256 << 10

	// After a pass the scrubber pauses scrubRest times as long as the pass took, within these bounds.
	scrubRest    = 9
	minScrubRest = 10 * time.Second
	maxScrubRest = 24 * time.Hour

	// scrubName is the file with a scrubProgress. It is in the index's directory, and so is removed when the log is replaced.
	scrubName = "scrub"
)

// scrubProgress survives a restart. If it is lost, the pass starts again from the beginning.
type scrubProgress struct {
	// After is the scrubKey of the last file that this pass has checked, or "" between passes.
	After string `json:"after,omitempty"`
	// Finished is when the last pass ended, and Rest how long after that the next is due.
	Finished time.Time     `json:"finished,omitzero"`
	Rest     time.Duration `json:"rest_ns,omitempty"`
	// Damaged names the files that a start should check first.
	Damaged []string `json:"damaged,omitempty"`
}

// scrubber is the state of the search for damage.
type scrubber struct {
	bytes, findings, repairs, failures atomic.Uint64

	mu       sync.Mutex
	progress scrubProgress
	// done is the fraction of this pass's files that have been checked.
	done float64
	// damaged has the files with damage other than to payloads.
	damaged map[string]bool
}

func (s *scrubber) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// ScrubStats describe scrubbing and repair. The counts are since the manager was created.
type ScrubStats struct {
	// Bytes counts the bytes checked, and Findings the files in which new damage was found.
	Bytes, Findings uint64
	// Repairs counts the files that were repaired, and Failures the failed attempts.
	Repairs, Failures uint64
	// Progress is the fraction of the current pass that is done, from 0 to 1. Finished is when the last pass ended, or zero.
	Progress float64
	Finished time.Time
	// DamagedFiles counts the files with damage other than to payloads.
	DamagedFiles int
}

// ScrubStats returns the current values.
func (m *Manager) ScrubStats() ScrubStats {
	s := &m.scrubber
	s.mu.Lock()
	defer s.mu.Unlock()
	return ScrubStats{
		Bytes: s.bytes.Load(), Findings: s.findings.Load(), Repairs: s.repairs.Load(), Failures: s.failures.Load(),
		Progress: s.done, Finished: s.progress.Finished, DamagedFiles: len(s.damaged),
	}
}

func (m *Manager) scrubPath() string { return filepath.Join(m.dir.Index(), scrubName) }

// startScrubbing continues where the previous manager stopped.
func (m *Manager) startScrubbing(ctx context.Context) {
	var last scrubProgress
	if text, err := os.ReadFile(m.scrubPath()); err != nil || json.Unmarshal(text, &last) != nil {
		last = scrubProgress{}
	}
	m.scrubber.progress = last
	m.workers.Go(func() { m.keepRepairing(ctx, last.Damaged) })
	if !m.options.NoScrub {
		m.workers.Go(func() { m.repeat(ctx, nil, m.scrubPaced) })
	}
}

// saveScrubProgress writes the file if it would differ from saved, and returns its contents.
func (m *Manager) saveScrubProgress(saved string, damaged []string) string {
	var now scrubProgress
	m.scrubber.locked(func() { now = m.scrubber.progress })
	now.Damaged = slices.Compact(slices.Sorted(slices.Values(damaged)))
	text, _ := json.Marshal(now)
	if string(text) == saved || os.WriteFile(m.scrubPath(), text, 0o600) != nil {
		return saved
	}
	return string(text)
}

// scrubKey orders the files of a pass: segments and archive files come last, by their first blocks. A file that replaces others was
// checked as it was written, so it does not matter whether the pass has already gone past it.
func scrubKey(name string) string {
	if dir := path.Dir(name); dir != "." && dir != logdir.ArchiveName {
		return name
	}
	return "~" + path.Base(name)
}

// scrubList names the log's files in the order of a pass.
func (m *Manager) scrubList() ([]string, error) {
	own, err := m.log.Copy()
	// The base snapshot is listed even if it is missing, since that is damage.
	if base := m.log.Kept().Base; base > 0 {
		own.Names = append(own.Names, logdir.SnapshotName(base))
	}
	slices.SortFunc(own.Names, func(a, b string) int { return strings.Compare(scrubKey(a), scrubKey(b)) })
	return slices.Compact(own.Names), err
}

// scrubPaced waits until a pass is due, and runs or resumes it at the configured rate.
func (m *Manager) scrubPaced(ctx context.Context) error {
	s := &m.scrubber
	var from scrubProgress
	s.locked(func() { from = s.progress })
	// A wall clock that has been set back does not lengthen the pause.
	if rest := min(from.Rest, maxScrubRest); from.After == "" {
		if err := notify.Sleep(ctx, rest-min(max(time.Since(from.Finished), 0), rest)); err != nil {
			return err
		}
	}
	names, err := m.scrubList()
	if err != nil {
		return err
	}
	limiter, owed, began := rate.NewLimiter(rate.Limit(cmp.Or(m.options.ScrubRate, DefaultScrubRate)), scrubBurst), 0, time.Now()
	pace := func(bytes int) (err error) {
		s.bytes.Add(uint64(bytes))
		for owed += bytes; owed >= scrubBurst && err == nil; owed -= scrubBurst {
			err = limiter.WaitN(ctx, scrubBurst)
		}
		return err
	}
	for i, name := range names {
		key := scrubKey(name)
		if key <= from.After {
			continue
		}
		// A file that cannot be checked must not keep the pass from the others.
		if err := m.scrubFile(ctx, name, pace); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			m.logger.Error("cannot scrub a file of the log", "file", name, "error", err)
		}
		s.locked(func() { s.progress.After, s.done = key, float64(i+1)/float64(len(names)) })
	}
	rest := min(max(scrubRest*time.Since(began), minScrubRest), maxScrubRest)
	s.locked(func() { s.progress, s.done = scrubProgress{Finished: time.Now(), Rest: rest}, 0 })
	return m.repairLogStart(ctx)
}

// Scrub checks the whole log now, at full speed, and notes the damage that it finds. progress counts files.
func (m *Manager) Scrub(ctx context.Context, progress func(done, total uint64)) error {
	names, err := m.scrubList()
	for i := 0; err == nil && i < len(names); i++ {
		err = m.scrubFile(ctx, names[i], nil)
		progress(uint64(i+1), uint64(len(names)))
	}
	return cmp.Or(err, m.repairLogStart(ctx))
}

// ScrubFile is Scrub for one file, unless that is known to be damaged.
func (m *Manager) ScrubFile(ctx context.Context, name string) error {
	if slices.Contains(m.DamagedFiles(), name) {
		return nil
	}
	return m.scrubFile(ctx, name, nil)
}

// scrubFile records any damage, and fails only if it cannot check the file. With a nil pace it does not pause.
func (m *Manager) scrubFile(ctx context.Context, name string, pace func(int) error) (err error) {
	if pace == nil {
		pace = func(int) error { return ctx.Err() }
	}
	s, before := &m.scrubber, m.log.Damaged()
	var lost []uint64
	if of, ok := logdir.ParseSnapshotName(name); ok {
		err = m.scrubSnapshot(ctx, of, pace)
	} else {
		lost, err = m.log.Scrub(ctx, name, pace)
	}
	damage, broken := errors.AsType[*wal.DamageError](err)
	if err != nil && !broken {
		return err
	}
	var known bool
	s.locked(func() {
		if known = s.damaged[name]; broken {
			s.damaged[name] = true
		} else {
			delete(s.damaged, name)
		}
	})
	switch lost = slices.DeleteFunc(lost, before.Contains); {
	case broken && !known:
		m.logger.Error("found damage in the log; "+m.repairAdvice(), "file", damage.Path, "offset", damage.Offset, "found", damage.Reason)
	case len(lost) > 0:
		m.logger.Error("found damaged payloads in the log; "+m.repairAdvice(), "file", filepath.Join(m.log.Dir(), name), "payloads", len(lost))
	default:
		return nil
	}
	s.findings.Add(1)
	return nil
}

func (m *Manager) repairAdvice() string {
	if m.options.Peers != nil {
		return "will repair it from another node"
	}
	return "repair it with spoor verify --repair --from BACKUP"
}

func (m *Manager) scrubSnapshot(ctx context.Context, of uint64, pace func(int) error) error {
	file := m.log.SnapshotAt(of).Path
	info, err := os.Stat(file)
	if err == nil {
		datadir.DropFromPageCache(file, info.Size())
		var state *index.State
		if state, err = index.OpenSnapshot(file); err == nil {
			err = errors.Join(state.WriteSnapshot(pacedDiscard(pace)), state.Close())
		}
	}
	switch {
	case err == nil, errors.Is(err, fs.ErrNotExist) && of != m.log.Kept().Base:
		return nil
	case ctx.Err() != nil, datadir.IsSystemError(err):
		return err
	}
	return &wal.DamageError{Path: file, Reason: err.Error()}
}

type pacedDiscard func(bytes int) error

func (pace pacedDiscard) Write(p []byte) (int, error) { return len(p), pace(len(p)) }

// DamagedFiles names the files under log/ with known damage, in the order of repair. Snapshots and erasure lists come first, since
// repairing blocks needs them. The rest are latest first, since a file's last block is verified by the next block's chain hash.
func (m *Manager) DamagedFiles() []string {
	s, names := &m.scrubber, m.log.FilesWithDamagedPayloads()
	var broken []string
	s.locked(func() { broken = slices.Collect(maps.Keys(s.damaged)) })
	if len(broken) > 0 {
		present, err := m.scrubList()
		for _, name := range broken {
			if err != nil || slices.Contains(present, name) {
				names = append(names, name)
			} else {
				s.locked(func() { delete(s.damaged, name) })
			}
		}
	}
	hasBlocks := func(name string) int {
		if _, snapshot := logdir.ParseSnapshotName(name); snapshot || path.Dir(name) == logdir.ErasuresName {
			return 0
		}
		return 1
	}
	slices.SortFunc(names, func(a, b string) int {
		return cmp.Or(hasBlocks(a)-hasBlocks(b), strings.Compare(scrubKey(b), scrubKey(a)))
	})
	return slices.Compact(names)
}
