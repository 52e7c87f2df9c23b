package cluster

import (
	"bufio"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// The numbers of Message.entries and Entry.Data in Raft's protocol.
const (
	entriesField = 7
	dataField    = 4
)

// writeMessage writes what protodelim reads. Unlike protodelim it makes no copy of the
// blocks, of which a leader would need one for each follower. It leaves m as it is.
func writeMessage(out *bufio.Writer, m *pb.Message) error {
	rest := m.ProtoReflect().New()
	m.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if field.Number() != entriesField {
			rest.Set(field, value)
		}
		return true
	})
	head, err := proto.Marshal(rest.Interface())
	if err != nil {
		return err
	}
	// Protobuf fields may come in any order, so the entries come last, and the data last in each entry.
	parts, size := [][]byte{nil, head}, len(head)
	for _, e := range m.GetEntries() {
		fields, err := proto.Marshal(&pb.Entry{Term: e.Term, Index: e.Index, Type: e.Type})
		if err != nil {
			return err
		}
		if e.Data != nil {
			fields = appendLength(fields, dataField, len(e.Data))
		}
		fields = append(appendLength(nil, entriesField, len(fields)+len(e.Data)), fields...)
		parts, size = append(parts, fields, e.Data), size+len(fields)+len(e.Data)
	}
	parts[0] = protowire.AppendVarint(nil, uint64(size))
	for _, part := range parts {
		if _, err := out.Write(part); err != nil {
			return err
		}
	}
	return nil
}

func appendLength(dst []byte, field protowire.Number, length int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(dst, field, protowire.BytesType), uint64(length))
}
