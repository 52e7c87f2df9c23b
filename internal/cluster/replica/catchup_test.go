package replica

import (
	"bytes"
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// trio is three running replicas. The first leads, and the third is cut off at first.
type trio struct {
	t        *testing.T
	replicas [3]*Replica
	group    *wal.Group
	joined   atomic.Bool
	// disk, if set, is called at each of the leader's reads. heartbeats counts those that it sends.
	disk       atomic.Pointer[func()]
	heartbeats atomic.Int64
}

func startTrio(t *testing.T) *trio {
	c, first, logger := &trio{t: t}, t.TempDir(), slog.New(slog.DiscardHandler)
	n, err := engine.Open(t.Context(), engine.Config{DataDir: first, Logger: logger})
	require.NoError(t, err)
	require.NoError(t, n.Close())
	members := &record.Members{Nodes: []record.Member{{ID: 1, Voter: true}, {ID: 2, Voter: true}, {ID: 3}}}
	var inboxes [3]chan *pb.Message
	for i := range c.replicas {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS(datadir.Dir(first).Log())))
		log, err := wal.OpenReplica(dir, wal.Options{Intercept: func(op, _ string) error {
			if disk := c.disk.Load(); disk != nil && op == "read" && i == 0 {
				(*disk)()
			}
			return nil
		}})
		require.NoError(t, err)
		t.Cleanup(func() { log.Close() })
		require.NoError(t, log.SaveVote(wal.Vote{Node: uint64(i + 1)}))
		inboxes[i] = make(chan *pb.Message, 10_000)
		c.replicas[i], err = New(Config{Log: log, Logger: logger, Members: members, Timeout: time.Minute, Send: func(m *pb.Message) {
			if m.GetType() == pb.MsgHeartbeat {
				c.heartbeats.Add(1)
			}
			if m.GetTo() != 3 || c.joined.Load() {
				inboxes[m.GetTo()-1] <- proto.CloneOf(m)
			}
		}})
		require.NoError(t, err)
		c.replicas[i].campaignIn = 0
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for i, r := range c.replicas {
		running.Go(func() { r.Run(t.Context()) })
		running.Go(func() {
			for {
				select {
				case m := <-inboxes[i]:
					r.Step(m)
				case <-t.Context().Done():
					return
				}
			}
		})
	}
	c.replicas[0].Campaign()
	var term *Term
	c.await(func() bool { term = c.replicas[0].Lead(errDeposed); return term != nil })
	running.Go(func() { _ = term.Run(t.Context(), func(wal.Position) {}) })
	c.group = term.Group
	return c
}

func (c *trio) await(done func() bool) {
	c.t.Helper()
	require.Eventually(c.t, done, time.Minute, time.Millisecond)
}

func (c *trio) log(i int) *wal.Reader { return c.replicas[i].log.Reader() }

// commit adds a block, and returns its record.
func (c *trio) commit(payload []byte) uint64 {
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	defer cancel()
	var b wal.Batch
	n := c.log(0).End().Record + 1
	b.Add(n, 1<<60, []byte{2}, payload)
	b.EndCommand()
	c.group.Append(&b)
	_, err := c.group.Commit(ctx, n)
	require.NoError(c.t, err)
	return n
}

// fillMemory commits so much that the leader has all earlier blocks only on its disk.
func (c *trio) fillMemory() {
	payload := make([]byte, leaderMemory/4)
	rand.Read(payload)
	for range 4 {
		c.commit(payload)
	}
}

func TestASlowReadForAFollowerDelaysNoCommitOrHeartbeat(t *testing.T) {
	t.Parallel()
	c := startTrio(t)
	c.fillMemory()
	var reading atomic.Bool
	slow, release := context.WithCancel(t.Context())
	defer release()
	c.disk.Store(new(func() { reading.Store(true); <-slow.Done() }))
	c.joined.Store(true)
	c.await(reading.Load)

	sent := c.heartbeats.Load()
	c.await(func() bool { return c.heartbeats.Load() > sent+2 })
	last := c.commit([]byte("meanwhile"))

	release()
	c.await(func() bool { return c.log(2).End().Record == last })
}

func TestAFollowerCatchesUpPastTheLeadersDamagedChunk(t *testing.T) {
	t.Parallel()
	c := startTrio(t)
	text := []byte(rand.Text())
	damaged, sound := c.commit(text), c.commit([]byte("sound"))
	c.fillMemory()
	path := filepath.Join(c.log(0).Dir(), "00000000000000000001")
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	data[bytes.Index(data, text)] ^= 1
	require.NoError(t, os.WriteFile(path, data, 0o600))

	c.joined.Store(true)
	c.await(func() bool { return c.log(2).End().Record == damaged-1 && c.log(0).Damaged().Contains(damaged) })
	c.await(func() bool { c.replicas[0].Tick(); return c.log(2).End().Record > sound })
	require.ErrorIs(t, c.log(2).CheckPayload(damaged), wal.ErrDamaged)
	require.NoError(t, c.log(2).CheckPayload(sound))
	require.NoError(t, c.replicas[0].Status().Failure)
}
