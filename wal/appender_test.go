package wal

import (
	"bytes"
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spoormq/spoor/wal/format"
)

// fillerBytes returns how much of the last segment lies after the log's end.
func (l *testLog) fillerBytes() int {
	v := l.Reader().Current()
	rest := readFile(l.t, v.Segments[len(v.Segments)-1].Path)[v.EndOffset:]
	if len(format.TrimFiller(rest, v.EndOffset)) > 0 {
		l.t.Fatal("the last block is followed by something other than filler")
	}
	return len(rest)
}

func (l *testLog) writesDirectly() bool {
	_, direct := l.appender.writer.(*directWriter)
	return direct
}

func TestFillerIsNoTornTailAndGoesAtACleanStop(t *testing.T) {
	dir := t.TempDir()
	l := startLog(t, dir, Options{}, &history{})
	l.commit(text(100))
	size := len(readFile(t, segmentPaths(t, dir)[0]))
	for range 50 {
		l.commit(text(1000))
	}
	if now := len(readFile(t, segmentPaths(t, dir)[0])); now != size || l.fillerBytes() == 0 {
		t.Errorf("small blocks took the file from %d to %d bytes", size, now)
	}
	l.crash()
	if tail := l.checkDir(t, dir); tail.TornBytes != 0 || tail.CleanStop {
		t.Errorf("after a crash the tail is %+v", tail)
	}

	l = startLog(t, dir, Options{}, l.history)
	must(t, errors.Join(l.stop(), l.MarkCleanStop()))
	if n := l.fillerBytes(); n != 0 {
		t.Errorf("a clean stop left %d bytes of filler", n)
	}
}

func TestZeroedLastBlocksAreNotMistakenForFiller(t *testing.T) {
	dir := t.TempDir()
	l := startLog(t, dir, Options{}, &history{})
	for range 3 {
		l.commit(text(100))
	}
	ends := blockEnds(t, l.Reader())
	l.crash()
	path := segmentPaths(t, dir)[0]
	data := readFile(t, path)
	clear(data[ends[0]:ends[2]])
	writeFile(t, path, data)
	if tail := l.upTo(1).checkDir(t, dir); tail.TornBytes != int64(ends[2]-ends[0]) {
		t.Errorf("the tail is %+v, want %d torn bytes", tail, ends[2]-ends[0])
	}
}

func TestABlockThatEndsLikeFillerIsWhole(t *testing.T) {
	for shift := range len(format.Filler) {
		dir := t.TempDir()
		l := startLog(t, dir, Options{NoCompression: true}, &history{})
		l.commit(append(make([]byte, shift), bytes.Repeat([]byte(format.Filler), 40)...))
		l.crash()
		if tail := l.checkDir(t, dir); tail.TornBytes != 0 {
			t.Errorf("the tail is %+v", tail)
		}
	}
}

// The clock of synctest stands still during a write, so the disk is fast unless the hook sleeps.
func TestOnlyLargeBlocksOnAFastDiskBypassThePageCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const segment = 64 << 10
		var latency time.Duration
		l := startLog(t, t.TempDir(), Options{SegmentSize: segment, NoCompression: true, Intercept: func(op, _ string) error {
			if op == "sync" {
				time.Sleep(latency)
			}
			return nil
		}}, &history{})
		write := func(segments, blockSize int) (direct bool) {
			for until := l.Written() + int64(segments*segment); l.Written() < until; {
				l.commit(text(blockSize))
			}
			return l.writesDirectly()
		}
		if write(2, 300) || !write(2, 10_000) || write(3, 300) || !write(2, 10_000) {
			t.Fatal("the writer does not follow the size of the blocks")
		}
		if latency = time.Millisecond; write(slowSegments+4, 10_000) || write(3, 10_000) {
			t.Fatal("a slow disk is written directly")
		}
		if latency = 0; !write(minBuffered+2, 70_000) {
			t.Fatal("a disk that was slow is never tried again")
		}
		l.crash()
		l.checkDir(t, l.Reader().Dir())
	})
}

func TestADiskThatStaysSlowIsTriedLessAndLessOften(t *testing.T) {
	c := writerChoice{direct: true}
	// segmentsUntil writes segments of one block until the choice is as given, and counts them.
	segmentsUntil := func(direct bool) (n int) {
		for ; c.direct != direct; n++ {
			c.observe(15<<20, false, time.Second)
			c.endSegment()
		}
		return n
	}
	var buffered []int
	for i := range 5 {
		if i == 4 {
			c.observe(15<<20, false, time.Millisecond)
		}
		segmentsUntil(false)
		buffered = append(buffered, segmentsUntil(true))
	}
	if want := []int{16, 64, 256, 256, 16}; !slices.Equal(buffered, want) {
		t.Errorf("the runs of buffered segments are %v, want %v", buffered, want)
	}
}

// A reader's page cache must not keep what a direct write has replaced.
func TestReadersSeeEachBlockWhicheverWriterWroteIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rng, dir, h, direct := seeded(t), t.TempDir(), &history{}, 0
		options := Options{SegmentSize: 100_000 + rng.IntN(100_000)}
		for range 6 {
			l := startLog(t, dir, options, h)
			verified := make(chan struct{})
			var readers sync.WaitGroup
			readers.Go(func() {
				for range verified {
					if err := l.Reader().Verify(t.Context(), func(Record, []byte) error { return nil }, func(Position) error { return nil }); err != nil {
						t.Error(err)
					}
				}
			})
			for i := range 60 {
				size := rng.IntN(1 << rng.IntN(17))
				if i == 40 && len(h.ends) > 300 {
					size = directBuffer + rng.IntN(directBuffer)
				}
				if l.commit(noise(rng, size)); l.writesDirectly() {
					direct++
				}
				l.fillerBytes()
				select {
				case verified <- struct{}{}:
				default:
				}
				if rng.IntN(30) == 0 {
					l.closeAfter.Store(l.Reader().End().Block)
				}
			}
			close(verified)
			readers.Wait()
			if rng.IntN(2) == 0 {
				l.stopCleanly()
			} else {
				l.crash()
			}
			if tail := h.checkDir(t, dir); tail.TornBytes > 0 {
				t.Fatalf("the tail is %+v", tail)
			}
		}
		if direct == 0 {
			t.Error("no block was written directly")
		}
	})
}

func TestOnlyAHeavyLoadOnAFastDiskIsLeftUncompressed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const blocks = 100
		var latency time.Duration
		l := startLog(t, t.TempDir(), Options{SegmentSize: 64 << 10, Intercept: func(op, _ string) error {
			if op == "sync" {
				time.Sleep(latency)
			}
			return nil
		}}, &history{})
		// Each block compresses to a quarter, and arrives at some multiple of the rate at which blocks are compressed.
		payload := bytes.Repeat(noise(seeded(t), 4<<10), 4)
		stored := func(load float64) float64 {
			before := l.Written()
			for range blocks {
				time.Sleep(time.Duration(float64(len(payload)) / (load * compressRate * float64(runtime.GOMAXPROCS(0))) * float64(time.Microsecond)))
				l.commit(payload)
			}
			return float64(l.Written()-before) / float64(blocks*len(payload))
		}
		if share := stored(0.5); share > 0.3 {
			t.Errorf("a light load takes %.2f of its size", share)
		}
		l.compression.paidUntil = time.Now()
		if share := stored(10); share < 0.8 || share > 0.99 {
			t.Errorf("a heavy load takes %.2f of its size", share)
		}
		latency = time.Millisecond
		stored(10)
		if share := stored(10); share > 0.3 {
			t.Errorf("on a slow disk, a heavy load takes %.2f of its size", share)
		}
		must(t, l.check(t, l.Reader()))
	})
}
