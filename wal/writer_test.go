package wal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal/format"
)

func TestBatch(t *testing.T) {
	var b Batch
	b.EndCommand()
	if _, ok := b.Payload(1); ok || b.Len() != 0 {
		t.Fatal("the zero Batch is not empty")
	}
	body := []byte("a")
	b.Add(7, 1, body, nil)
	body[0] = 'b'
	b.Add(8, 1, body, []byte("p"))
	if string(b.bodies) != "ab" {
		t.Errorf("Add did not copy its body: %q", b.bodies)
	}
	for n, want := range map[uint64]bool{6: false, 7: false, 8: true, 9: false} {
		if payload, ok := b.Payload(n); ok != want || (ok && string(payload) != "p") {
			t.Errorf("Payload(%d) = %q, %v", n, payload, ok)
		}
	}
}

// gate holds each segment sync until the test lets it through.
type gate struct {
	armed            atomic.Bool
	reached, release chan struct{}
}

func gatedLog(t *testing.T, committed func(Position)) (*testLog, *gate) {
	g := &gate{reached: make(chan struct{}), release: make(chan struct{})}
	l := openLog(t, t.TempDir(), Options{Intercept: func(op, _ string) error {
		if op == "sync" && g.armed.Load() {
			g.reached <- struct{}{}
			<-g.release
		}
		return nil
	}}, &history{})
	g.armed.Store(true)
	return l.run(committed), g
}

func (g *gate) open() { g.armed.Store(false); close(g.release) }

func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func TestNothingIsCommittedWhileASyncStalls(t *testing.T) {
	told := make(chan Position, 10)
	l, g := gatedLog(t, func(p Position) { told <- p })
	l.add([]byte("first"))
	l.RequestCommit()
	<-g.reached

	for range 100 {
		l.add(text(1000))
		l.RequestCommit()
	}
	_, err := l.Commit(ended(), 1)
	wantError(t, err, context.Canceled)
	_, err = l.Reader().Record(1)
	wantError(t, err, ErrNotFound)
	if len(told) > 0 || l.Reader().End() != (Position{}) {
		t.Error("a block counts as committed before its sync")
	}
	if payload, ok := l.Recent(1); !ok || string(payload) != "first" {
		t.Errorf("Recent(1) = %q, %v", payload, ok)
	}

	g.open()
	if first, second := <-told, <-told; first.Record != 1 || second.Record != 101 || second.Block != 2 {
		t.Errorf("committed %+v and then %+v, want the 100 later records in one block", first, second)
	}
	must(t, l.check(t, l.Reader()))
}

func TestBatchesStayWholeWhileBlocksOverlap(t *testing.T) {
	dir, rng := t.TempDir(), seeded(t)
	var ends []Position
	l := openLog(t, dir, Options{SegmentSize: 1 << 20}, &history{})
	l.linger, l.idle = 200*time.Microsecond, 200*time.Microsecond
	l.run(func(p Position) { ends = append(ends, p) })
	for range 200 {
		must(t, l.WaitForRoom(t.Context()))
		l.add(randomBlock(rng)...)
		if rng.IntN(8) == 0 {
			l.RequestCommit()
		}
	}
	l.crash()
	for i, end := range ends {
		if end.Block != uint64(i+1) || !l.entries[end.Record-1].EndsCommand {
			t.Fatalf("commit %d ended at %+v", i+1, end)
		}
	}
	l.ends = ends
	l.checkDir(t, dir)
}

func TestWaitForRoomAndRecentAreBounded(t *testing.T) {
	l, g := gatedLog(t, nil)
	l.add(nil)
	l.RequestCommit()
	<-g.reached
	must(t, l.WaitForRoom(ended()))

	const count = 32 + 8
	last := l.add(slices.Repeat([][]byte{text(1 << 20)}, count)...)
	wantError(t, l.WaitForRoom(ended()), context.Canceled)
	g.release <- struct{}{}
	<-g.reached
	if _, ok := l.Recent(2); !ok {
		t.Error("an unsynced payload was forgotten")
	}
	g.open()
	must(t, l.WaitForRoom(t.Context()))
	must(t, l.stop())
	_, oldest := l.Recent(2)
	_, newest := l.Recent(last)
	if oldest || !newest {
		t.Errorf("after %d MiB, Recent has the oldest: %v, and the newest: %v", count, oldest, newest)
	}
}

func TestUnawaitedBlockLingersAndIdleLogAppendsOneEmptyBlock(t *testing.T) {
	dir, told := t.TempDir(), make(chan Position, 100)
	l := openLog(t, dir, Options{SegmentSize: 500, NoCompression: true}, &history{})
	l.linger, l.idle = time.Millisecond, time.Millisecond
	l.run(func(p Position) { told <- p })
	for round := range uint64(2) {
		n := l.add(text(1000))
		full, empty := <-told, <-told
		if full.Block != 2*round+1 || full.Record != n || empty != (Position{Block: full.Block + 1, Record: n, Chain: full.Chain}) {
			t.Fatalf("committed %+v and then %+v", full, empty)
		}
		l.ends = append(l.ends, full, empty)
	}
	must(t, l.stop())
	if _, ok := l.Recent(2); ok || l.appender.writer != nil || len(told) > 0 {
		t.Errorf("an idle log kept a payload (%v) or an outsize block, or wrote %d more blocks", ok, len(told))
	}
	l.crash()
	l.checkDir(t, dir)

	l = startLog(t, dir, Options{}, l.history)
	l.commit(nil)
	must(t, l.check(t, l.Reader()))
}

func TestRunCommitsWhatIsAppendedBeforeItReturns(t *testing.T) {
	dir := t.TempDir()
	l := openLog(t, dir, Options{}, &history{})
	l.add(text(10), nil)
	if l.MarkCleanStop() == nil {
		t.Error("marked a clean stop with records that are not committed")
	}
	must(t, l.Run(ended(), nil))
	if l.Run(t.Context(), nil) == nil {
		t.Error("ran twice")
	}
	must(t, errors.Join(l.MarkCleanStop(), l.Close(), l.Close()))
	if !l.checkDir(t, dir).CleanStop {
		t.Error("the stop was not clean")
	}
}

func TestCloseEndsRun(t *testing.T) {
	l, dir := smallLog(t)
	if l.MarkCleanStop() == nil {
		t.Error("marked a clean stop while running")
	}
	l.add(nil)
	must(t, errors.Join(l.Close(), l.stop()))
	l.checkDir(t, dir)
}

func TestCleanStopLastsUntilTheNextWrite(t *testing.T) {
	l, dir := smallLog(t)
	l.stopCleanly()
	startLog(t, dir, Options{}, l.history).crash()
	if !l.checkDir(t, dir).CleanStop {
		t.Error("a Writer that wrote nothing lost the mark")
	}
	l = startLog(t, dir, Options{}, l.history)
	l.commit(nil)
	l.crash()
	if l.checkDir(t, dir).CleanStop {
		t.Error("the mark outlived a write")
	}
}

func TestAppendRefusesABrokenSequence(t *testing.T) {
	huge := make([]byte, 1<<20)
	for want, fill := range map[string]func(b *Batch, next uint64, now int64){
		"cannot follow": func(b *Batch, next uint64, now int64) { b.Add(next, now, nil, nil); b.Add(next+2, now, nil, nil) },
		"is before":     func(b *Batch, next uint64, now int64) { b.Add(next, now-1, nil, nil) },
		"cannot contain": func(b *Batch, next uint64, now int64) {
			for i := range uint64(format.MaxBlockSize / len(huge)) {
				b.Add(next+i, now, nil, huge)
			}
		},
	} {
		l, dir := smallLog(t)
		l.crash()
		l = startLog(t, dir, Options{}, l.history)
		last := l.entries[len(l.entries)-1]
		var b Batch
		fill(&b, last.Number+1, last.Time)
		l.Append(&b)
		_, err := l.Commit(t.Context(), last.Number+1)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want %q", err, want)
		}
		wantError(t, l.stop(), err)
		must(t, l.Close())
		l.checkDir(t, dir)
	}
}

func TestEachFailedOperationStopsTheWriter(t *testing.T) {
	for failAt := int64(1); ; failAt++ {
		l, dir := smallLog(t)
		l.stopCleanly()
		var armed atomic.Bool
		var operations atomic.Int64
		l = openLog(t, dir, Options{SegmentSize: 200, Intercept: func(string, string) error {
			if armed.Load() && operations.Add(1) == failAt {
				return syscall.EIO
			}
			return nil
		}}, l.history)
		armed.Store(true)
		l.run(nil)
		var err error
		var n uint64
		for i := 0; i < 3 && err == nil; i++ {
			n = l.add(nil)
			_, err = l.Commit(t.Context(), n)
		}
		if err == nil {
			if failAt < 12 {
				t.Fatalf("only %d operations pass through Intercept", failAt-1)
			}
			return
		}
		for _, err := range []error{err, l.stop(), l.WaitForRoom(t.Context()), l.Reader().Wait(t.Context(), n), l.MarkCleanStop()} {
			wantError(t, err, syscall.EIO)
		}
		if operations.Load() != failAt || l.Reader().End().Record != n-1 {
			t.Fatalf("the Writer carried on after operation %d failed", failAt)
		}
		must(t, l.Close())
		if end := openLog(t, dir, Options{}, l.history).Reader().End(); end.Record < n-1 {
			t.Fatalf("a failure at operation %d lost committed records", failAt)
		}
	}
}

// TestCommittedBlocksSurviveAPowerCut keeps, at each commit, only the bytes and
// the names that have been synced.
func TestCommittedBlocksSurviveAPowerCut(t *testing.T) {
	dir, rng := t.TempDir(), seeded(t)
	synced, named := map[string][]byte{}, []string{}
	l := startLog(t, dir, Options{SegmentSize: 1000, Intercept: func(op, path string) (err error) {
		switch op {
		case "sync":
			synced[path], err = os.ReadFile(path)
		case "syncdir":
			named, err = filepath.Glob(filepath.Join(path, "*"))
		}
		return err
	}}, &history{})
	for i := range 20 {
		l.commit(noise(rng, rng.IntN(1200)))
		image := filepath.Join(t.TempDir(), fmt.Sprint(i))
		must(t, os.Mkdir(image, datadir.DirMode))
		for _, path := range named {
			writeFile(t, filepath.Join(image, filepath.Base(path)), synced[path])
		}
		l.checkDir(t, image)
	}
}

func TestOpenSyncsWhatAKilledWriterLeft(t *testing.T) {
	l, dir := smallLog(t)
	l.crash()
	var did bytes.Buffer
	openLog(t, dir, Options{Intercept: func(op, path string) error {
		fmt.Fprintln(&did, op, path)
		return nil
	}}, l.history)
	if want := fmt.Sprintf("sync %s\nsyncdir %s\n", segmentPaths(t, dir)[3], dir); !strings.HasSuffix(did.String(), want) {
		t.Errorf("Open did\n%s", &did)
	}
}

func TestRequestCommitSoonSpacesBlocksAndLosesNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := startLog(t, t.TempDir(), Options{}, &history{})
		publish := func() (committed bool) {
			n := l.add(text(10))
			l.RequestCommitSoon()
			synctest.Wait()
			return l.Reader().End().Record == n
		}
		if !publish() {
			t.Fatal("the first block after a pause was delayed")
		}
		if time.Sleep(commitSpacing / 2); publish() {
			t.Fatal("a block was not spaced")
		}
		if time.Sleep(commitSpacing / 2); !publish() || publish() {
			t.Fatal("the next request did not end the wait, or did not begin a new one")
		}
		time.Sleep(2 * commitSpacing)
		if synctest.Wait(); l.Reader().End().Record != 4 {
			t.Fatal("the last record was left waiting")
		}
		if publish(); publish() {
			t.Fatal("a block was not spaced")
		}
		l.RequestCommit()
		if synctest.Wait(); l.Reader().End().Record != 6 {
			t.Fatal("another client had to wait for the spacing")
		}
	})
}
