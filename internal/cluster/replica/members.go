package replica

import (
	"errors"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// A change of members is a record like any other. To Raft, the block that contains it is a
// configuration change, with the block as its context.

// MembersIn returns a state's Members record and its number, or an empty record and 0.
func MembersIn(state *index.State) (*record.Members, record.Number) {
	if all := index.DefinitionsOf[*record.Members](state); len(all) > 0 {
		newest := all[len(all)-1]
		return newest.Record.(*record.Members), newest.Number
	}
	return &record.Members{}, 0
}

func confStateOf(members *record.Members) *pb.ConfState {
	state := &pb.ConfState{}
	for _, m := range members.Nodes {
		if m.Voter {
			state.Voters = append(state.Voters, m.ID)
		} else if m.ID != 0 {
			state.Learners = append(state.Learners, m.ID)
		}
	}
	return pb.EnsureConfState(state)
}

// changeOf returns the configuration change for a record. For a node that is only invited it has node id 0, which Raft ignores.
func changeOf(members *record.Members) *pb.ConfChange {
	change := pb.ConfChangeAddLearnerNode
	switch now := members.WithID(members.Changed.ID); {
	case now.ID == 0:
		change = pb.ConfChangeRemoveNode
	case now.Voter:
		change = pb.ConfChangeAddNode
	}
	return &pb.ConfChange{Type: change.Enum(), NodeId: new(members.Changed.ID)}
}

// membersOf returns a block's Members record, or nil.
func membersOf(block wal.Entry) (*record.Members, error) {
	var bodies [][]byte
	err := block.EachBody(func(body []byte) {
		if record.IsMembers(body) {
			bodies = append(bodies, body)
		}
	})
	switch {
	case err != nil || len(bodies) == 0:
		return nil, err
	case len(bodies) > 1:
		return nil, errors.New("a block changes the members more than once")
	}
	r, err := record.Decode(bodies[0])
	members, _ := r.(*record.Members)
	return members, err
}

func entryOf(block wal.Entry) (*pb.Entry, error) {
	e := &pb.Entry{Index: new(block.Index), Term: new(block.Term), Type: pb.EntryNormal.Enum(), Data: block.Data}
	members, err := membersOf(block)
	if members != nil {
		change := changeOf(members)
		change.Context, e.Type = block.Data, pb.EntryConfChange.Enum()
		e.Data, err = proto.Marshal(change)
	}
	return e, err
}

func entriesOf(blocks []wal.Entry) (_ []*pb.Entry, err error) {
	entries := make([]*pb.Entry, len(blocks))
	for i, block := range blocks {
		if entries[i], err = entryOf(block); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

func blockOf(e *pb.Entry) (block wal.Entry, err error) {
	block = wal.Entry{Index: e.GetIndex(), Term: e.GetTerm(), Data: e.GetData()}
	if e.GetType() == pb.EntryConfChange {
		var change pb.ConfChange
		err = proto.Unmarshal(e.GetData(), &change)
		block.Data = change.GetContext()
	}
	return block, err
}

func (r *Replica) applyMembers(e *pb.Entry) error {
	block, err := blockOf(e)
	if err != nil {
		return err
	}
	members, err := membersOf(block)
	if members == nil {
		return errors.Join(errors.New("a change of members has no record"), err)
	}
	r.members = members
	r.raft.ApplyConfChange(changeOf(members))
	return nil
}
