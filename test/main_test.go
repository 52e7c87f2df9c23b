// Package test drives the spoor binary from outside, as its users do: with
// AMQP clients, signals and the command line. Each test has its own broker.
package test

import (
	"flag"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"testing"

	"github.com/spoormq/spoor/test/harness"
)

var seedFlag = flag.Uint64("seed", 0, "repeat the random choices of an earlier run")

func TestMain(m *testing.M) {
	// Many tests wait on a sync or a timer, so twice as many run at once as there
	// are cores. With more, password hashes under the race detector outlast the
	// handshake timeout. -parallel still overrides this.
	if err := flag.Set("test.parallel", strconv.Itoa(2*runtime.GOMAXPROCS(0))); err != nil {
		panic(err)
	}
	os.Exit(harness.Main(m))
}

// broker is a harness broker together with the client library to reach it by.
type broker struct {
	*harness.Broker
	t       *testing.T
	library library
}

// start makes the test parallel and gives it a broker.
func start(t *testing.T) *broker {
	t.Helper()
	t.Parallel()
	return &broker{Broker: harness.Start(t), t: t, library: amqp091Library}
}

// in shares the broker with a subtest, which may use it over AMQP only.
func (b *broker) in(t *testing.T) *broker {
	return &broker{Broker: b.Broker, t: t, library: b.library}
}

// withEachLibrary runs a scenario once for each client library.
func withEachLibrary(t *testing.T, scenario func(*testing.T, *broker)) {
	t.Parallel()
	for _, lib := range libraries {
		t.Run(lib.name, func(t *testing.T) {
			b := start(t)
			b.library = lib
			scenario(t, b)
		})
	}
}

// An interruption ends the channel's connection in the middle of a scenario,
// and returns a new channel to go on with.
type interruption func(*channel) *channel

// withEachInterruption runs a scenario three times, and each must end alike.
// After a crash the broker replays the log; after a stop it loads its index.
func withEachInterruption(t *testing.T, scenario func(*testing.T, *broker, interruption)) {
	t.Parallel()
	for name, interrupt := range map[string]func(*broker, *channel){
		"reconnect": func(_ *broker, ch *channel) { ch.conn.close() },
		"crash":     func(b *broker, ch *channel) { ch.sync(); b.Crash() },
		"stop":      func(b *broker, ch *channel) { ch.sync(); b.Restart() },
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t)
			scenario(t, b, func(ch *channel) *channel {
				t.Helper()
				interrupt(b, ch)
				return b.channel()
			})
		})
	}
}

// withEachRestart runs a scenario with a crash and with a clean stop, by each library.
func withEachRestart(t *testing.T, scenario func(t *testing.T, b *broker, restart func())) {
	t.Parallel()
	t.Run("crash", func(t *testing.T) {
		withEachLibrary(t, func(t *testing.T, b *broker) { scenario(t, b, b.Crash) })
	})
	t.Run("stop", func(t *testing.T) {
		withEachLibrary(t, func(t *testing.T, b *broker) { scenario(t, b, b.Restart) })
	})
}

// seeded returns a test's source of random choices, and logs its seed.
func seeded(t *testing.T) *rand.Rand {
	t.Helper()
	seed := *seedFlag
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("-seed %d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

// rounds is how often to repeat a test, without and with -short.
func rounds(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}
