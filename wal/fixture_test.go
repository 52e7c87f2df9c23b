package wal

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/spoormq/spoor/internal/datadir"
)

// entry is a record as a test appended it.
type entry struct {
	Record
	payload []byte
}

// history is what a log should hold.
type history struct {
	entries []entry
	ends    []Position
}

// testLog is a running Writer whose blocks end only where the test commits.
type testLog struct {
	*Writer
	*history
	t testing.TB
	// stop ends Run and returns its result.
	stop func() error
}

func openLog(t testing.TB, dir string, options Options, h *history) *testLog {
	t.Helper()
	w, err := Open(dir, options)
	must(t, err)
	w.linger, w.idle = time.Hour, time.Hour
	t.Cleanup(func() { w.Close() })
	return &testLog{Writer: w, history: h, t: t}
}

func startLog(t testing.TB, dir string, options Options, h *history) *testLog {
	t.Helper()
	return openLog(t, dir, options, h).run(nil)
}

func (l *testLog) run(committed func(Position)) *testLog {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- l.Run(ctx, committed) }()
	l.stop = sync.OnceValue(func() error { cancel(); return <-done })
	l.t.Cleanup(func() { _ = l.stop() })
	return l
}

// add appends one command with a record for each payload, and returns its last number.
func (l *testLog) add(payloads ...[]byte) uint64 {
	var b Batch
	for i, payload := range payloads {
		n := uint64(len(l.entries) + 1)
		e := entry{Record{
			Number: n, Time: 1000 + int64(n/3*10), EndsCommand: i == len(payloads)-1,
			Body: fmt.Appendf(nil, "body %d", n)[:n%7], HasPayload: payload != nil,
		}, payload}
		b.Add(e.Number, e.Time, e.Body, payload)
		l.entries = append(l.entries, e)
	}
	b.EndCommand()
	l.Append(&b)
	b.Reset()
	return uint64(len(l.entries))
}

func (l *testLog) commit(payloads ...[]byte) {
	l.t.Helper()
	end, err := l.Commit(l.t.Context(), l.add(payloads...))
	must(l.t, err)
	l.ends = append(l.ends, end)
}

// crash closes the log without a mark.
func (l *testLog) crash() {
	l.t.Helper()
	must(l.t, errors.Join(l.stop(), l.Close()))
}

func (l *testLog) stopCleanly() {
	l.t.Helper()
	must(l.t, errors.Join(l.stop(), l.MarkCleanStop(), l.Close()))
}

// upTo returns the history of the first blocks.
func (h *history) upTo(blocks int) *history {
	if blocks == 0 {
		return &history{}
	}
	n := h.ends[blocks-1].Record
	return &history{entries: h.entries[:n:n], ends: h.ends[:blocks:blocks]}
}

func (e *entry) is(r Record) bool {
	return r.Number == e.Number && r.Time == e.Time && r.EndsCommand == e.EndsCommand &&
		r.HasPayload == e.HasPayload && bytes.Equal(r.Body, e.Body)
}

// check reads the log in every way. It fails the test on a wrong answer, and
// returns the errors that the reader gave in place of answers.
func (h *history) check(t testing.TB, r *Reader) error {
	t.Helper()
	var errs []error
	answered := func(err error) bool { errs = append(errs, err); return err == nil }

	if r.End().Record != uint64(len(h.entries)) {
		t.Fatalf("the log ends at record %d, want %d", r.End().Record, len(h.entries))
	}
	for _, from := range []int{0, len(h.entries) / 2} {
		next := from
		err := r.Scan(t.Context(), uint64(from+1), func(got Record) error {
			if !h.entries[next].is(got) {
				t.Fatalf("Scan gave %+v, want %+v", got, h.entries[next].Record)
			}
			next++
			return nil
		})
		if answered(err) && next != len(h.entries) {
			t.Fatalf("Scan ended at record %d of %d", next, len(h.entries))
		}
	}
	for i, e := range h.entries {
		if got, err := r.Record(e.Number); answered(err) && !e.is(got) {
			t.Fatalf("Record gave %+v, want %+v", got, e.Record)
		}
		got, err := r.Payload(e.Number)
		if e.HasPayload || !errors.Is(err, ErrNoPayload) {
			if answered(err) && (got == nil || !e.HasPayload || !bytes.Equal(got, e.payload)) {
				t.Fatalf("record %d has the wrong payload", e.Number)
			}
		}
		if i > 0 && h.entries[i-1].Time == e.Time {
			continue
		}
		if got, err := r.RecordAt(e.Time - 1); answered(err) && got != e.Number-1 {
			t.Fatalf("RecordAt(%d) = %d, want %d", e.Time-1, got, e.Number-1)
		}
	}
	if n := len(h.entries); n > 0 {
		if got, err := r.RecordAt(h.entries[n-1].Time); answered(err) && got != uint64(n) {
			t.Fatalf("RecordAt(the end) = %d, want %d", got, n)
		}
	}
	for _, want := range h.ends {
		if got, err := r.PositionOf(want.Block); answered(err) && got != want {
			t.Fatalf("PositionOf gave %+v, want %+v", got, want)
		}
	}
	answered(h.verify(t, r))
	return errors.Join(errs...)
}

func (h *history) verify(t testing.TB, r *Reader) error {
	next := 0
	err := r.Verify(t.Context(), func(got Record, payload []byte) error {
		if e := h.entries[next]; !e.is(got) || !bytes.Equal(payload, e.payload) && (payload != nil || !r.Damaged().Contains(got.Number)) {
			t.Fatalf("Verify gave a wrong record %d", got.Number)
		}
		next++
		return nil
	}, func(Position) error { return nil })
	if err == nil && next != len(h.entries) {
		t.Fatalf("Verify ended at record %d of %d", next, len(h.entries))
	}
	return err
}

func (h *history) checkDir(t testing.TB, dir string) Tail {
	t.Helper()
	r, err := OpenReader(dir)
	must(t, err)
	defer r.Close()
	must(t, h.check(t, r))
	return r.Tail()
}

// smallLog writes seven blocks into four segments, with every kind of chunk.
func smallLog(t testing.TB) (*testLog, string) {
	dir := t.TempDir()
	l := startLog(t, dir, Options{SegmentSize: 330}, &history{})
	for range 2 {
		l.commit(nil, text(300))
		l.commit([]byte{}, []byte("raw"), nil)
		l.commit(nil)
	}
	l.commit([]byte("last"), text(300))
	if n := len(segmentPaths(t, dir)); n != 4 {
		t.Fatalf("the small log has %d segments", n)
	}
	return l, dir
}

func segmentPaths(t testing.TB, dir string) []string {
	paths, err := filepath.Glob(filepath.Join(dir, "0*"))
	must(t, err)
	return paths
}

func text(size int) []byte { return bytes.Repeat([]byte("spoor "), size/6+1)[:size] }

func noise(rng *rand.Rand, size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = byte(rng.Uint32())
	}
	return b
}

var seedFlag = flag.Uint64("seed", 0, "seed of the random tests; 0 picks one")

func seeded(t testing.TB) *rand.Rand {
	t.Helper()
	seed := cmp.Or(*seedFlag, rand.Uint64())
	t.Logf("-seed %d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

// writeFile overwrites in place, because ext4 flushes a file that is truncated and written again.
func writeFile(t testing.TB, path string, data []byte) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, datadir.FileMode)
	must(t, err)
	_, err = f.Write(data)
	must(t, errors.Join(err, f.Truncate(int64(len(data))), f.Close()))
}

// files returns the contents of each file in dir.
func files(t testing.TB, dir string) map[string]string {
	all := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			all[name] = string(readFile(t, filepath.Join(dir, name)))
		}
		return err
	}))
	return all
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func numberName(n uint64) string { return fmt.Sprintf("%020d", n) }
