//go:build differential

// Package differential plays the same random sequences of AMQP operations to Spoor and to RabbitMQ, and
// compares their responses. docs/contributing/compatibility-testing.md says how to run it and what it
// leaves out. To add a kind of sequence, add a theme in theme_test.go; a known difference goes in
// exclusion_test.go.
package differential

import (
	"cmp"
	"flag"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spoormq/spoor/test/harness"
)

var (
	firstSeed = flag.Uint64("seed", 0, "seed of the first sequence; the others count up from it (default: random)")
	sequences = flag.Uint64("sequences", 2000, "number of sequences")
	onlyTheme = flag.String("theme", "", "play only the sequences of this theme")
	stopAfter = flag.Int("differences", 3, "stop after this many differences")
	rabbitURL = flag.String("rabbitmq", "", "URL of a running RabbitMQ (default: start one with -peer)")
	spoorURL  = flag.String("spoor", "", "URL of a running broker to test (default: build and start one)")
	peer      = flag.String("peer", "../../bench/rabbitmq.sh", "program that runs RabbitMQ, given DIR AMQP_PORT HTTP_PORT")
)

const (
	workers = 4
	// replays is how often a sequence that differed is played again before the difference is reported.
	replays    = 3
	shrinkTime = time.Minute
)

func TestMain(m *testing.M) {
	if flag.Parse(); *spoorURL != "" {
		os.Exit(m.Run())
	}
	os.Exit(harness.Main(m))
}

func TestSameAnswersAsRabbitMQ(t *testing.T) {
	b := findBrokers(t)
	first := *firstSeed
	if first == 0 {
		first = 1 + rand.Uint64N(1e9)
	}
	t.Logf("-seed=%d -sequences=%d", first, *sequences)

	counts := &tally{counts: map[string]int{}}
	seeds := make(chan uint64)
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for seed := range seeds {
				b.check(t, seed, counts)
			}
		})
	}
	for seed := first; seed < first+*sequences && counts.add("sequences that differ", 0) < *stopAfter; seed++ {
		seeds <- seed
	}
	close(seeds)
	wg.Wait()
	for _, what := range slices.Sorted(maps.Keys(counts.counts)) {
		t.Logf("%7d %s", counts.counts[what], what)
	}
	if counts.counts["sequences"] == 0 {
		t.Error("no sequence was played; check -theme and -sequences")
	}
}

// findBrokers starts each broker whose URL was not given by a flag.
func findBrokers(t *testing.T) (b brokers) {
	management := func(u amqp.URI) string { return net.JoinHostPort(u.Host, strconv.Itoa(u.Port+managementOffset)) }
	b.spoor = locate(t, *spoorURL, func() string {
		started := harness.Start(t)
		b.spoorHTTP = started.HTTP
		return started.URL()
	})
	b.rabbit = locate(t, *rabbitURL, func() string { return startRabbitMQ(t) })
	b.spoorHTTP, b.rabbitHTTP = cmp.Or(b.spoorHTTP, management(b.spoor)), management(b.rabbit)
	return b
}

func locate(t *testing.T, url string, start func() string) amqp.URI {
	if url == "" {
		url = start()
	}
	uri, err := amqp.ParseURI(url)
	if err != nil {
		t.Fatal(err)
	}
	return uri
}

// check plays one sequence. A difference is ignored only if a replay shows none and Spoor responds as it
// did the first time, which means that RabbitMQ varied.
func (b brokers) check(t *testing.T, seed uint64, counts *tally) {
	theme, sequence := generate(seed)
	if *onlyTheme != "" && theme != *onlyTheme {
		return
	}
	first := b.compare(sequence, brisk)
	out := first
	for i := 0; i < replays && out.difference != ""; i++ {
		out = b.compare(sequence, careful)
	}
	counts.count(out)
	switch {
	case out.difference != "":
		counts.add("sequences that differ", 1)
		t.Errorf("-seed=%d -sequences=1 (%s) differs:%s", seed, theme, b.shrink(out, time.Now().Add(shrinkTime)))
	case first.difference == "":
	case repeats(first, out):
		counts.add("sequences replayed because RabbitMQ varied", 1)
		t.Logf("-seed=%d (%s): RabbitMQ varied at %s:%s", seed, theme, first.played[len(first.played)-1], first.difference)
	default:
		counts.add("sequences that differ", 1)
		t.Errorf("-seed=%d -sequences=1 (%s) differs only at times:%s", seed, theme, first)
	}
}

// repeats reports whether Spoor's last response in the first run equals its response to the same operation
// in the second.
func repeats(first, second outcome) bool {
	if len(first.played) == 0 {
		return false
	}
	last := len(first.played) - 1
	at := slices.IndexFunc(second.played, func(op operation) bool { return op.position == first.played[last].position })
	return at >= 0 && first.spoor[last].equal(second.spoor[at])
}

// tally counts what was compared and what was left out.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(what string, n int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[what] += n
	return t.counts[what]
}

func (t *tally) count(out outcome) {
	t.add("sequences", 1)
	t.add("operations", len(out.played))
	for _, name := range out.excluded {
		t.add("excluded: "+name, 1)
	}
	for _, seen := range out.spoor {
		for _, kind := range seen.kinds() {
			t.add("compared: "+kind, 1)
		}
	}
}
