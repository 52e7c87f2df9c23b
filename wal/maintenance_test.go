package wal

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/wal/archive"
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// model is what a log should hold after its maintenance.
type model struct {
	*history
	kept              Kept
	records, payloads *roaring64.Bitmap
	erased            []uint64
}

func newModel(h *history) *model {
	return &model{history: h, records: roaring64.New(), payloads: roaring64.New()}
}

func (l *testLog) maintain(f func(u *archive.Maintenance) error) error {
	u, err := l.StartMaintenance(l.t.Context())
	if err != nil {
		return err
	}
	defer u.End()
	u.FileSize = 3000
	return f(u)
}

func (l *testLog) archiveAll() error {
	return l.maintain(func(u *archive.Maintenance) error {
		for {
			if found, err := u.Archive(l.t.Context()); !found {
				return err
			}
		}
	})
}

func (l *testLog) grow(rng *rand.Rand, blocks int) {
	for range blocks {
		l.commit(nil, noise(rng, 40+rng.IntN(100)), text(rng.IntN(400)), noise(rng, 40))
	}
}

// plan moves the model's log start ahead, and releases some of its records and payloads.
func (m *model) plan(rng *rand.Rand) {
	end := uint64(len(m.entries))
	before := m.kept
	m.kept.Base += rng.Uint64N((end-m.kept.Base)/2) + 1
	m.kept.Time, m.kept.Payloads = m.entries[m.kept.Base-1].Time, max(m.kept.Payloads, m.kept.Base+rng.Uint64N(end-m.kept.Base))
	records, payloads := roaring64.New(), roaring64.New()
	for n := uint64(1); n <= end; n++ {
		if n > before.Base && rng.IntN(4) == 0 || m.records.Contains(n) && rng.IntN(4) > 0 {
			records.Add(n)
			if (n > before.Payloads || m.payloads.Contains(n)) && rng.IntN(4) > 0 {
				payloads.Add(n)
			}
		}
	}
	m.records, m.payloads = records, payloads
}

func (m *model) apply(l *testLog) error {
	if m.kept.Base > 0 {
		if err := l.AddSnapshot(m.kept.Base, func(io.Writer) error { return nil }); err != nil {
			return err
		}
	}
	return l.maintain(func(u *archive.Maintenance) error {
		if err := u.Erase(l.t.Context(), m.erased); err != nil {
			return err
		}
		return u.Truncate(l.t.Context(), m.kept, m.records, m.payloads)
	})
}

// check compares a log with the model. Unless done is set, data that is due for removal may still be there.
func (m *model) check(t testing.TB, r *Reader, done bool) {
	t.Helper()
	var disk []byte
	if done {
		for _, data := range files(t, r.Path) {
			disk = append(disk, data...)
		}
	}
	for _, e := range m.entries {
		got, err := r.Record(e.Number)
		mayGo := e.Number <= m.kept.Base && !m.records.Contains(e.Number)
		if right := err == nil && e.is(got) || mayGo && errors.Is(err, ErrNotKept); !right {
			t.Fatalf("record %d: got %+v, %v", e.Number, got, err)
		}
		if !e.HasPayload {
			continue
		}
		payload, err := r.Payload(e.Number)
		erased, dropped := slices.Contains(m.erased, e.Number), e.Number <= m.kept.Payloads && !m.payloads.Contains(e.Number)
		switch {
		case err == nil && bytes.Equal(payload, e.payload) && (!done || !erased && !dropped || len(payload) == 0):
		case erased && errors.Is(err, ErrErased), dropped && errors.Is(err, ErrNotKept):
			if len(e.payload) >= 40 && !bytes.HasPrefix(e.payload, text(6)) && bytes.Contains(disk, e.payload) {
				t.Fatalf("the payload of record %d is still on the disk", e.Number)
			}
		default:
			t.Fatalf("payload %d (erased %v, dropped %v): got %d bytes, %v", e.Number, erased, dropped, len(payload), err)
		}
	}
	next := r.Kept().Base
	must(t, r.Scan(t.Context(), 0, func(got Record) error {
		if next++; !m.entries[next-1].is(got) {
			t.Fatalf("Scan gave %+v for record %d", got, next)
		}
		return nil
	}))
	var ends []Position
	must(t, r.Verify(t.Context(), func(got Record, payload []byte) error {
		if e := m.entries[got.Number-1]; !e.is(got) || payload != nil && !bytes.Equal(payload, e.payload) {
			t.Fatalf("Verify gave a wrong record %d", got.Number)
		}
		return nil
	}, func(end Position) error { ends = append(ends, end); return nil }))
	for _, want := range m.ends {
		if want.Record <= m.kept.Base {
			continue
		}
		if got, err := r.PositionOf(want.Block); got != want || !slices.Contains(ends, want) {
			t.Fatalf("block %d ends at %+v, %v", want.Block, got, err)
		}
	}
	if next != uint64(len(m.entries)) || done && r.Kept() != m.kept {
		t.Fatalf("the log keeps %+v, up to record %d", r.Kept(), next)
	}
}

func (m *model) checkDir(t testing.TB, dir string, done bool) {
	t.Helper()
	r, err := OpenReader(dir)
	must(t, err)
	defer r.Close()
	m.check(t, r, done)
}

func TestTheArchiveReadsAsTheSegmentsDid(t *testing.T) {
	rng, dir := seeded(t), t.TempDir()
	l := startLog(t, dir, Options{SegmentSize: 20_000}, &history{})
	for range 60 {
		l.commit(randomBlock(rng)...)
	}
	// Enough for several merged blocks, of 4 MiB each, in one file.
	for range 3 {
		l.commit(text(2 << 20))
	}
	must(t, l.closeSegment(t.Context()))
	must(t, l.maintain(func(u *archive.Maintenance) error { u.FileSize = 0; _, err := u.Archive(t.Context()); return err }))
	if n := len(segmentPaths(t, dir)); n != 1 || l.Reader().Unarchived() != 0 {
		t.Errorf("%d segments are left", n)
	}
	must(t, l.check(t, l.Reader()))
	l.crash()
	l = startLog(t, dir, Options{}, l.history)
	l.grow(rng, 2)
	l.stopCleanly()
	l.checkDir(t, dir)
}

func TestRandomMaintenanceKeepsWhatItMust(t *testing.T) {
	rng, dir := seeded(t), t.TempDir()
	m := newModel(&history{})
	for range 3 {
		l := startLog(t, dir, Options{SegmentSize: 1000}, m.history)
		for range 4 {
			l.grow(rng, 1+rng.IntN(12))
			switch rng.IntN(3) {
			case 0:
				must(t, l.archiveAll())
			case 1:
				m.erased = append(m.erased, 1+rng.Uint64N(uint64(len(m.entries))), uint64(len(m.entries)))
			default:
				m.plan(rng)
			}
			must(t, m.apply(l))
			m.check(t, l.Reader(), true)
		}
		l.crash()
		m.checkDir(t, dir, true)
	}
}

// afterSomeMaintenance returns a log with files of every kind, and a model that asks for more of each step.
func afterSomeMaintenance(t *testing.T, options Options) (*testLog, *model) {
	rng := seeded(t)
	options.SegmentSize = 1000
	l := startLog(t, t.TempDir(), options, &history{})
	m := newModel(l.history)
	l.grow(rng, 12)
	m.kept = Kept{Base: 17, Time: m.entries[16].Time, Payloads: 23}
	m.records, m.payloads, m.erased = roaring64.BitmapOf(1, 2, 4, 6, 20, 22, 30), roaring64.BitmapOf(2, 4, 20, 22, 30), []uint64{26}
	must(t, m.apply(l))
	l.grow(rng, 6)
	m.kept = Kept{Base: 37, Time: m.entries[36].Time, Payloads: 51}
	m.records, m.payloads, m.erased = roaring64.BitmapOf(2, 4, 22, 30), roaring64.BitmapOf(2, 4, 30), []uint64{4, 26, 58, 72}
	return l, m
}

func TestACrashAtEachStepOfMaintenanceLosesNothing(t *testing.T) {
	var watched atomic.Pointer[string]
	var crashes []string
	var mu sync.Mutex
	l, m := afterSomeMaintenance(t, Options{Intercept: func(op, _ string) error {
		if dir := watched.Load(); dir != nil && (op == "rename" || op == "remove" || op == "syncdir" || op == "create") {
			mu.Lock()
			defer mu.Unlock()
			crashes = append(crashes, t.TempDir())
			return os.CopyFS(crashes[len(crashes)-1], os.DirFS(*dir))
		}
		return nil
	}})
	watched.Store(&l.reader.Path)
	must(t, errors.Join(m.apply(l), l.archiveAll()))
	if len(crashes) < 30 {
		t.Fatalf("only %d steps", len(crashes))
	}
	for _, dir := range crashes {
		again := startLog(t, dir, Options{}, l.history)
		m.check(t, again.Reader(), false)
		must(t, errors.Join(m.apply(again), again.archiveAll()))
		m.check(t, again.Reader(), true)
		again.crash()
	}
}

func TestMaintenanceCarriesOnAfterAFailureAtEachStep(t *testing.T) {
	var allowed atomic.Int64
	allowed.Store(1 << 40)
	l, m := afterSomeMaintenance(t, Options{Intercept: func(op, path string) error {
		_, ofTheWriter := logdir.ParseNumberName(filepath.Base(path))
		ofTheWriter = ofTheWriter && op != "remove" || op == "open" || op == "syncdir" && !strings.HasSuffix(path, logdir.ArchiveName) && !strings.HasSuffix(path, logdir.RelicsName)
		if op != "read" && !ofTheWriter && allowed.Add(-1) == 0 {
			return errors.New("planted")
		}
		return nil
	}})
	for step := int64(1); ; step++ {
		allowed.Store(step)
		err := errors.Join(m.apply(l), l.archiveAll())
		m.check(t, l.Reader(), err == nil)
		if err == nil {
			break
		}
		image := t.TempDir()
		must(t, os.CopyFS(image, os.DirFS(l.reader.Path)))
		m.checkDir(t, image, false)
	}
}

func TestEveryWrongByteOfATruncatedLogIsFound(t *testing.T) {
	l, m := afterSomeMaintenance(t, Options{})
	must(t, errors.Join(m.apply(l), l.archiveAll()))
	l.stopCleanly()
	rng := seeded(t)
	for name, intact := range files(t, l.reader.Path) {
		path := filepath.Join(l.reader.Path, name)
		for i := rng.IntN(5); i < len(intact); i += 5 {
			wrong := []byte(intact)
			wrong[i] ^= 1 << rng.IntN(8)
			writeFile(t, path, wrong)
			r, err := OpenReader(l.reader.Path)
			if err == nil {
				err = errors.Join(r.Verify(t.Context(), func(Record, []byte) error { return nil }, func(Position) error { return nil }), r.Close())
			}
			if damage, ok := errors.AsType[*DamageError](err); !ok || damage.Path != path {
				t.Fatalf("a wrong byte %d in %s gave: %v", i, path, err)
			}
		}
		writeFile(t, path, []byte(intact))
	}
}

func TestAPayloadCannotVanishUnaccounted(t *testing.T) {
	for _, codec := range []byte{format.CodecDropped, format.CodecErased} {
		l, _ := smallLog(t)
		must(t, l.maintain(func(u *archive.Maintenance) error {
			segments := l.reader.Current().Segments
			return u.Replace(t.Context(), segments[:1], func(m *format.Merger) error {
				return l.reader.WalkFile(t.Context(), segments[0], func(c *logdir.Cursor, b *logdir.Block) error {
					return archive.CopyBlocks(m, &logdir.Checker{}, c, b, logdir.MaxBlock, func(it *format.Item) { it.Gone = codec })
				})
			})
		}))
		wantError(t, l.reader.Verify(t.Context(), func(Record, []byte) error { return nil }, func(Position) error { return nil }), ErrDamaged)
	}
}

func TestReadersCarryOnWhileFilesAreReplaced(t *testing.T) {
	l := startLog(t, t.TempDir(), Options{SegmentSize: 1000}, &history{})
	l.grow(seeded(t), 100)
	ctx, cancel := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	for range 2 {
		readers.Go(func() {
			for ctx.Err() == nil {
				if err := l.check(t, l.Reader()); err != nil {
					t.Error(err)
				}
			}
		})
	}
	// A scan that has its files replaced in its very first visit.
	next := uint64(0)
	must(t, l.Reader().Scan(t.Context(), 1, func(r Record) error {
		if next++; r.Number != next {
			t.Fatalf("record %d came for %d", r.Number, next)
		}
		if next == 1 {
			return l.archiveAll()
		}
		return nil
	}))
	cancel()
	readers.Wait()
	if next != l.Reader().End().Record {
		t.Errorf("the scan ended at record %d", next)
	}
}

func TestWhatIsNotKeptSaysSo(t *testing.T) {
	l, m := afterSomeMaintenance(t, Options{})
	must(t, m.apply(l))
	r := l.Reader()
	wantError(t, r.Scan(t.Context(), m.kept.Base, nil), ErrNotKept)
	_, err := r.RecordAt(m.kept.Time - 1)
	wantError(t, err, ErrNotKept)
	_, err = r.PositionOf(1)
	wantError(t, err, ErrNotKept)
	var earlier []uint64
	must(t, r.ScanBeforeBase(t.Context(), func(r Record) error { earlier = append(earlier, r.Number); return nil }))
	if !slices.Equal(earlier[:3], []uint64{2, 4, 22}) || earlier[len(earlier)-1] != m.kept.Base {
		t.Errorf("the earlier records are %v", earlier)
	}
}

func TestBranchEndsAtAnyCommand(t *testing.T) {
	l, m := afterSomeMaintenance(t, Options{})
	must(t, m.apply(l))
	l.add([]byte("in the middle of a block"))
	l.commit([]byte("its end"))
	for _, e := range l.entries {
		dir := filepath.Join(t.TempDir(), "log")
		end, err := Branch(t.Context(), l.Reader(), dir, e.Number)
		if (err == nil) != (e.EndsCommand && e.Number >= m.kept.Payloads) {
			t.Fatalf("at record %d: %v", e.Number, err)
		}
		if err != nil {
			continue
		}
		want := *m
		want.history = &history{entries: slices.Clone(l.entries[:e.Number])}
		want.ends = append(slices.DeleteFunc(slices.Clone(l.ends), func(p Position) bool { return p.Record > e.Number }), end)
		want.erased = slices.DeleteFunc(slices.Clone(m.erased), func(n uint64) bool { return n > e.Number })
		forked := startLog(t, dir, Options{SegmentSize: 1}, want.history)
		forked.grow(seeded(t), 2)
		must(t, forked.archiveAll())
		want.check(t, forked.Reader(), true)
		erased, err := forked.Reader().Erasures()
		if err != nil || !slices.Equal(erased, want.erased) || forked.reader.Current().Timeline == format.FirstTimeline {
			t.Fatalf("at record %d: erasures %v, %v", e.Number, erased, err)
		}
		_, err = Branch(t.Context(), l.Reader(), dir, e.Number)
		wantError(t, err, os.ErrExist)
	}
}

func TestDroppingPayloadsStepByStepLeavesFewFiles(t *testing.T) {
	rng := seeded(t)
	l := startLog(t, t.TempDir(), Options{}, &history{})
	m := newModel(l.history)
	for range 10 {
		l.grow(rng, 1)
		m.kept.Payloads = l.reader.End().Record
		must(t, l.maintain(func(u *archive.Maintenance) error {
			u.FileSize = 0
			return u.Truncate(t.Context(), m.kept, m.records, m.payloads)
		}))
	}
	m.check(t, l.Reader(), true)
	if n := len(l.reader.Current().Segments); n != 2 {
		t.Errorf("the log has %d files", n)
	}
}
