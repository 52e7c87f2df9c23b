package engine

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/wal"
)

// A slowEngine has 512 MiB, a disk that a test can stall, and clients without sockets.
type slowEngine struct {
	testEngine
	budget *memory.Budget
	// published has the sizes of the publishes, in the log's order. The engine's lock guards it.
	published []int
	// fullest is the most records that a block has had.
	fullest atomic.Int64
}

func startSlowEngine(t *testing.T) *slowEngine {
	t.Parallel()
	n := &slowEngine{testEngine: testEngine{t: t}, budget: memory.New(512 << 20)}
	var err error
	n.Engine, err = Open(t.Context(), Config{
		DataDir: t.TempDir(), Memory: n.budget,
		Log: wal.Options{Intercept: n.intercept, Observe: func(c wal.CommitStats) { n.fullest.Store(max(n.fullest.Load(), int64(c.Records))) }},
		OnRecord: func(r record.Record) {
			if publish, ok := r.(*record.Publish); ok {
				n.published = append(n.published, int(publish.Size))
			}
		},
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, n.Close()) })
	return n
}

type discard struct{}

func (discard) Post([]event.Event) {}

func (n *slowEngine) connect(ops ...command.Op) *broker.Connection {
	client := broker.Client{ConnectionOpen: record.ConnectionOpen{VHost: "/", User: "guest"}, Outbox: discard{}}
	n.Peek(func(b *broker.Broker, _ *index.State) { client.Credential = b.Credential("guest") })
	c, err := n.Connect(client)
	require.NoError(n.t, err)
	commands := []command.Command{{Channel: 1, Op: &command.OpenChannel{Number: 1}}}
	for _, op := range ops {
		commands = append(commands, command.Command{Channel: 1, Op: op})
	}
	require.NoError(n.t, n.Submit(n.t.Context(), c, commands))
	return c
}

func publishOf(t *testing.T, size int) []command.Command {
	m, problem := message.Begin(message.Envelope{}, []byte{0, 0}, size, message.Salt{}, "")
	require.NoError(t, problem)
	m.Extend(size)
	m.Seal()
	return []command.Command{{Channel: 1, Op: command.Publish{Message: m}}}
}

// submitAtOnce has all clients submit while the lock is busy and the disk stalls, and calls meanwhile before the disk goes on.
func (n *slowEngine) submitAtOnce(clients []*broker.Connection, commands []command.Command, meanwhile func()) {
	require.NoError(n.t, n.Read(n.t.Context(), func(*broker.Broker) {}))
	n.fullest.Store(0)
	n.disk.Lock()
	n.mu.Lock()
	var begun, all sync.WaitGroup
	begun.Add(len(clients))
	for _, c := range clients {
		all.Go(func() {
			begun.Done()
			assert.NoError(n.t, n.Submit(n.t.Context(), c, commands))
		})
	}
	begun.Wait()
	time.Sleep(100 * time.Millisecond)
	n.mu.Unlock()
	time.Sleep(100 * time.Millisecond)
	meanwhile()
	n.disk.Unlock()
	all.Wait()
	require.NoError(n.t, n.Read(n.t.Context(), func(*broker.Broker) {}))
}

func TestRoomInTheLogIsReservedFairly(t *testing.T) {
	const publishers, size = 2500, 500 << 10
	n := startSlowEngine(t)
	clients, bystander := make([]*broker.Connection, publishers), n.connect()
	for i := range clients {
		clients[i] = n.connect()
	}
	var small sync.WaitGroup
	n.submitAtOnce(clients, publishOf(t, size), func() {
		assert.LessOrEqual(t, n.budget.Used(memory.Unsynced), n.budget.Size(memory.Unsynced))
		ping := publishOf(t, 1)
		small.Go(func() { assert.NoError(t, n.Submit(t.Context(), bystander, ping)) })
		time.Sleep(100 * time.Millisecond)
	})
	small.Wait()
	require.Len(t, n.published, publishers+1)
	require.LessOrEqual(t, int(n.fullest.Load()), n.log.Room()/size+2)
	require.Contains(t, n.published[:publishers/4], 1, "the small one has passed the large ones")
}

// A commit reserves room for its frame, and not for its transaction.
func TestNoStepBeginsWhileTheLogIsOverfull(t *testing.T) {
	const publishers, size = 64, 250 << 10
	n := startSlowEngine(t)
	clients, publish := make([]*broker.Connection, publishers), publishOf(t, size)
	for i := range clients {
		clients[i] = n.connect(&command.EnableTransactions{})
		require.NoError(t, n.Submit(t.Context(), clients[i], publish))
	}
	n.submitAtOnce(clients, []command.Command{{Channel: 1, Op: &command.Commit{}}}, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		assert.LessOrEqual(t, len(n.published), 2*n.log.Room()/size+1)
	})
	require.Len(t, n.published, publishers)
}

func TestOneClientsLargeMessagesAreSpreadOverBlocks(t *testing.T) {
	n := startSlowEngine(t)
	n.submitAtOnce([]*broker.Connection{n.connect()}, slices.Repeat(publishOf(t, 8<<20), 8), func() {})
	require.Len(t, n.published, 8)
	require.EqualValues(t, 1, n.fullest.Load())
}
