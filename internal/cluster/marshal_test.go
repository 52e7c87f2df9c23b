package cluster

import (
	"bufio"
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"
)

func TestMessagesAreWrittenAsProtodelimReadsThem(t *testing.T) {
	require.Equal(t, 4, new(pb.Entry).ProtoReflect().Descriptor().Fields().Len(), "writeMessage lists an entry's fields")
	messages := []*pb.Message{
		{},
		{Type: pb.MsgHeartbeat.Enum(), To: new(uint64(2)), Context: []byte("context")},
		{Type: pb.MsgApp.Enum(), Commit: new(uint64(9)), Entries: []*pb.Entry{
			{Term: new(uint64(1)), Index: new(uint64(7))},
			{Index: new(uint64(8)), Data: []byte{}},
			{Index: new(uint64(9)), Type: pb.EntryConfChange.Enum(), Data: bytes.Repeat([]byte("block"), 100_000)},
		}},
	}
	var stream bytes.Buffer
	out := bufio.NewWriter(&stream)
	for _, m := range messages {
		require.NoError(t, writeMessage(out, m))
	}
	require.NoError(t, out.Flush())
	for _, want := range messages {
		got := new(pb.Message)
		require.NoError(t, protodelim.UnmarshalFrom(&stream, got))
		require.True(t, proto.Equal(want, got))
	}
	require.Zero(t, stream.Len())
}
