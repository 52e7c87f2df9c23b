package lookup

import (
	"flag"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/wal"
)

var messages = flag.Int("messages", 1_000_000, "the length of BenchmarkHistory's history")

// BenchmarkHistory has messages without payloads, a tenth of them in a backlog at any time.
func BenchmarkHistory(b *testing.B) {
	f := openFixture(b, b.TempDir(), wal.Options{})
	f.traffic(*messages, *messages/10)
	b.Run("indexing", func(b *testing.B) {
		var size int64
		for b.Loop() {
			x := Open(f.dir, f.log)
			must(b, os.RemoveAll(x.dir))
			must(b, (&indexer{index: x, runWeight: runWeight, fileSize: fileSize}).catchUp(b.Context()))
			size = 0
			for _, r := range x.summaries() {
				size += r.next() - r.offset
			}
		}
		b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N**messages), "ns/message")
		b.ReportMetric(float64(size)/float64(*messages), "bytes/message")
	})
	b.Run("trace-running", func(b *testing.B) {
		x := Open(f.dir, f.log)
		for b.Loop() {
			trace(b, x, rand.IntN(*messages))
		}
	})
	f.close()
	b.Run("trace-stopped", func(b *testing.B) {
		for b.Loop() {
			log, err := wal.OpenReader(datadir.Dir(f.dir).Log())
			must(b, err)
			trace(b, Open(f.dir, log), rand.IntN(*messages))
			must(b, log.Close())
		}
	})
}
