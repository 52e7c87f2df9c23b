package replica

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// A candidate connects to ask for a vote, and a new connection makes a node stand early.
func TestAVoterDoesNotCampaignAgainstItsCandidate(t *testing.T) {
	dir, logger := t.TempDir(), slog.New(slog.DiscardHandler)
	n, err := engine.Open(t.Context(), engine.Config{DataDir: dir, Logger: logger})
	require.NoError(t, err)
	require.NoError(t, n.Close())
	log, err := wal.OpenReplica(datadir.Dir(dir).Log(), wal.Options{})
	require.NoError(t, err)
	defer log.Close()
	require.NoError(t, log.SaveVote(wal.Vote{Node: 1}))

	var sent []pb.MessageType
	r, err := New(Config{Log: log, Logger: logger, Send: func(m *pb.Message) { sent = append(sent, m.GetType()) }, Members: &record.Members{
		Nodes: []record.Member{{Address: "a:1", ID: 1, Voter: true}, {Address: "b:1", ID: 2, Voter: true}, {Address: "c:1", ID: 3, Voter: true}},
	}})
	require.NoError(t, err)
	r.Connected()
	r.Step(&pb.Message{Type: pb.MsgVote.Enum(), From: new(uint64(2)), To: new(uint64(1)), Term: new(uint64(2)), LogTerm: new(uint64(1)), Index: new(uint64(100))})
	r.Write()
	for range r.timeoutTicks - 1 {
		r.Tick()
	}
	require.Equal(t, []pb.MessageType{pb.MsgVoteResp}, sent)
}

func TestADiskGetsMoreTimeForALargeBlock(t *testing.T) {
	for mebibytes, ticks := range map[int]int{0: 30, 16: 46} {
		r := &Replica{timeoutTicks: 10, stalled: ticks - 1, writes: []*pb.Message{{Entries: []*pb.Entry{{Data: make([]byte, mebibytes<<20)}}}}}
		require.False(t, r.diskStalls())
		r.stalled++
		require.True(t, r.diskStalls())
	}
}
