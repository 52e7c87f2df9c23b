package replica

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// testBody is the whole body of the records that the tests append. A replica decodes only Members records.
const testBody = 2

// errDeposed is what a deposed leader's waiters get.
var errDeposed = engine.ErrDeposed

// A testCluster is replicas on real files, with no sockets and no clock. Nothing is
// written or delivered until the test calls run, and only the test makes a node tick.
type testCluster struct {
	t     *testing.T
	nodes []*testNode
	terms sync.WaitGroup

	mu       sync.Mutex
	inFlight []*pb.Message
}

type testNode struct {
	*Replica
	c   *testCluster
	dir string
	// isolated drops every message to and from the node. slowDisk leaves its writes undone.
	isolated, slowDisk bool
}

// withCluster runs a test on nodes 1 to 3, which are voters, and node 4, which is no member yet.
func withCluster(t *testing.T, test func(t *testing.T, c *testCluster, n1, n2, n3 *testNode)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c, seed := &testCluster{t: t}, newLogDir(t)
		for id := range uint64(4) {
			n := &testNode{c: c, dir: t.TempDir()}
			require.NoError(t, os.CopyFS(n.dir, os.DirFS(seed)))
			n.open(id + 1)
			c.nodes = append(c.nodes, n)
		}
		t.Cleanup(func() {
			for _, n := range c.nodes {
				n.Stop()
			}
			c.terms.Wait()
			for _, n := range c.nodes {
				require.NoError(t, n.log.Close())
			}
		})
		test(t, c, c.nodes[0], c.nodes[1], c.nodes[2])
	})
}

// newLogDir returns the directory of a new log that has its first block.
func newLogDir(t *testing.T) string {
	dir := t.TempDir()
	n, err := engine.Open(t.Context(), engine.Config{DataDir: dir, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	require.NoError(t, n.Close())
	return datadir.Dir(dir).Log()
}

func member(id uint64, voter bool) record.Member {
	return record.Member{Address: fmt.Sprintf("node%d:1", id), ID: id, Voter: voter}
}

func threeVoters() []record.Member {
	return []record.Member{member(1, true), member(2, true), member(3, true)}
}

func (n *testNode) open(id uint64) {
	c := n.c
	log, err := wal.OpenReplica(n.dir, wal.Options{})
	require.NoError(c.t, err)
	if log.Vote().Node == 0 {
		require.NoError(c.t, log.SaveVote(wal.Vote{Node: id}))
	}
	n.Replica, err = New(Config{Log: log, Logger: slog.New(slog.DiscardHandler), Members: &record.Members{Nodes: threeVoters()}, Send: func(m *pb.Message) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.inFlight = append(c.inFlight, proto.CloneOf(m))
	}})
	require.NoError(c.t, err)
	n.campaignIn = 0
}

// restart reopens the node's log without a clean stop.
func (n *testNode) restart() {
	n.Stop()
	synctest.Wait()
	require.NoError(n.c.t, n.log.Close())
	n.open(n.ID())
}

// run does all disk work and delivers all messages, until nothing is left to do.
func (c *testCluster) run() {
	for busy := true; busy; {
		synctest.Wait()
		busy = false
		for _, n := range c.nodes {
			if !n.slowDisk {
				wrote, read := n.Write(), n.Read()
				busy = busy || wrote || read
			}
		}
		synctest.Wait()
		c.mu.Lock()
		messages := c.inFlight
		c.inFlight = nil
		c.mu.Unlock()
		for _, m := range messages {
			if from, to := c.nodes[m.GetFrom()-1], c.nodes[m.GetTo()-1]; !from.isolated && !to.isolated {
				to.Step(m)
			}
		}
		busy = busy || len(messages) > 0 || slices.ContainsFunc(c.nodes, (*testNode).canWrite)
	}
}

func (n *testNode) canWrite() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return !n.slowDisk && len(n.writes) > 0 && n.status.Failure == nil
}

// tick lets heartbeat intervals pass on this node only.
func (n *testNode) tick(count int) {
	for range count {
		n.Tick()
		n.c.run()
	}
}

// committed returns the payloads of the tests' records that the node's readers see.
func (n *testNode) committed() (payloads []string) {
	log := n.log.Reader()
	for number := uint64(1); number <= log.End().Record; number++ {
		r, err := log.Record(number)
		require.NoError(n.c.t, err)
		if r.HasPayload && bytes.Equal(r.Body, []byte{testBody}) {
			payload, err := log.Payload(number)
			require.NoError(n.c.t, err)
			payloads = append(payloads, string(payload))
		}
	}
	return payloads
}

// uncommittedBlocks counts the blocks that the node has synced and its readers do not see.
func (n *testNode) uncommittedBlocks() int {
	return int(n.log.Reader().Last().Index - n.log.Reader().End().Block)
}

// A testLeader is a node's Term, running.
type testLeader struct {
	c    *testCluster
	term *Term
	// last is the number of the last record appended.
	last uint64
	stop context.CancelFunc
	// ended gets the result of Term.Run.
	ended chan error
}

// elect has the node win an election and start its term.
func (n *testNode) elect() *testLeader {
	n.Campaign()
	n.c.run()
	return n.lead()
}

func (n *testNode) lead() *testLeader {
	term := n.Lead(errDeposed)
	require.NotNil(n.c.t, term, "node %d cannot lead", n.ID())
	ctx, stop := context.WithCancel(n.c.t.Context())
	l := &testLeader{c: n.c, term: term, last: n.log.Reader().End().Record, stop: stop, ended: make(chan error, 1)}
	n.c.terms.Go(func() { l.ended <- term.Run(ctx, func(wal.Position) {}) })
	return l
}

// append proposes a record with a payload. The channel gets the result of waiting for its commit.
func (l *testLeader) append(payload string) <-chan error {
	return l.appendRecord([]byte{testBody}, []byte(payload))
}

func (l *testLeader) changeMembers(changed record.Member, nodes ...record.Member) <-chan error {
	return l.appendRecord(record.Encode(&record.Members{Changed: changed, Nodes: nodes}), nil)
}

func (l *testLeader) appendRecord(body, payload []byte) <-chan error {
	l.last++
	var batch wal.Batch
	batch.Add(l.last, 1<<60, body, payload)
	batch.EndCommand()
	l.term.Group.Append(&batch)
	result, number := make(chan error, 1), l.last
	l.c.terms.Go(func() {
		_, err := l.term.Group.Commit(l.c.t.Context(), number)
		result <- err
	})
	l.c.run()
	return result
}

// resultOf returns a result that must have arrived.
func resultOf(t *testing.T, result <-chan error) error {
	t.Helper()
	synctest.Wait()
	require.Len(t, result, 1, "still waiting")
	return <-result
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
