package wal

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"
)

// orders returns JSON payloads of 1 KiB, each with 16 random bytes as a salt has.
func orders() [][]byte {
	rng := rand.New(rand.NewPCG(1, 1))
	payloads := make([][]byte, 4096)
	for i := range payloads {
		p := noise(rng, 16)
		for len(p) < 1024 {
			p = fmt.Appendf(p, `{"sku":"%06d","quantity":%d,"price":%.2f,"currency":"EUR","warehouse":"w-%d"},`,
				rng.IntN(1e6), rng.IntN(9), rng.Float64()*100, rng.IntN(20))
		}
		payloads[i] = p[:1024]
	}
	return payloads
}

// fill appends records of 64 bytes with payloads, with at most 1,000 unsynced.
func fill(b *testing.B, l *testLog, payloads [][]byte, records int) {
	var batch Batch
	body := text(64)
	for n := uint64(1); n <= uint64(records); n++ {
		batch.Add(n, int64(n), body, payloads[n%uint64(len(payloads))])
		if n%50 == 0 || n == uint64(records) {
			l.Append(&batch)
			l.RequestCommit()
			batch.Reset()
			must(b, l.Reader().Wait(b.Context(), max(n, 950)-950))
		}
	}
}

// reportCPU measures the process's user and system time from now until its result is called.
func reportCPU(b *testing.B) func() {
	used := func() time.Duration {
		var u syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &u))
		return time.Duration(u.Utime.Nano() + u.Stime.Nano())
	}
	before := used()
	b.ReportAllocs()
	b.ResetTimer()
	return func() { b.ReportMetric(float64(used()-before)/float64(b.N), "cpu-ns/op") }
}

func BenchmarkAppend(b *testing.B) {
	l, payloads := startLog(b, b.TempDir(), Options{}, &history{}), orders()
	defer reportCPU(b)()
	fill(b, l, payloads, b.N)
	must(b, l.stop())
}

// filledReader returns a log whose payloads are all still queued.
func filledReader(b *testing.B, records int, archived bool) *Reader {
	dir := b.TempDir()
	l := startLog(b, dir, Options{}, &history{})
	if fill(b, l, orders(), records); archived {
		must(b, l.archiveQueued(func(uint64) bool { return true }))
	}
	l.crash()
	r, err := OpenReader(dir)
	must(b, err)
	b.Cleanup(func() { r.Close() })
	return r
}

const backlog = 100_000

func BenchmarkScan(b *testing.B) {
	r := filledReader(b, backlog, false)
	defer reportCPU(b)()
	for left := b.N; left > 0; left -= backlog {
		must(b, r.Scan(b.Context(), uint64(max(1, backlog-left+1)), func(Record) error { return nil }))
	}
}

// BenchmarkPayload reads payloads that lie a fixed number of records apart. Each pass over the log starts with empty caches, so the
// widest stride shows the cost of a random read in a log of any size.
func BenchmarkPayload(b *testing.B) {
	for _, archived := range []bool{false, true} {
		r := filledReader(b, backlog, archived)
		for _, stride := range []int{1, 10, 200, 2003} {
			b.Run(fmt.Sprintf("archived=%t/stride=%d", archived, stride), func(b *testing.B) {
				defer reportCPU(b)()
				for i := range b.N {
					n := i * stride % backlog
					if n < stride {
						r.payloadIndexes.purge()
						r.chunks.purge()
					}
					if _, err := r.Payload(uint64(n + 1)); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
