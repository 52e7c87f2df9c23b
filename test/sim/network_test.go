package sim

import (
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// A network has the messages between a cluster's nodes.
type network struct {
	// inFlight is in the order of sending. The late messages wait until they are released.
	inFlight, late []packet
	// severed has the one-way links between machines that lose everything.
	severed map[[2]*peer]bool
	// faultPercent is the percentage of messages that are lost, and likewise late, repeated and reordered.
	faultPercent int
}

type packet struct {
	from *peer
	*pb.Message
}

// withID returns the machine that has an id now, or nil.
func (s *clusterSim) withID(id uint64) *peer {
	if i := slices.IndexFunc(s.peers, func(p *peer) bool { return p.id == id }); i >= 0 {
		return s.peers[i]
	}
	return nil
}

// post takes a message that a node has sent.
func (s *clusterSim) post(from *peer, m *pb.Message) {
	s.inFlight = append(s.inFlight, packet{from, m})
	if m.GetType() == pb.MsgVoteResp && !m.GetReject() {
		from.promised.Term, from.promised.For = m.GetTerm(), m.GetTo()
	}
}

// deliverOne delivers, loses, delays or repeats one message.
func (s *clusterSim) deliverOne() {
	i := 0
	if len(s.inFlight) > 1 && s.chance(s.faultPercent) {
		s.report.totals["network: reordered"]++
		i = 1 + s.rng.IntN(len(s.inFlight)-1)
	}
	m := s.inFlight[i]
	s.inFlight = slices.Delete(s.inFlight, i, i+1)
	to, fate := s.withID(m.GetTo()), "carried"
	switch {
	case to == nil || to.replica == nil || s.severed[[2]*peer{m.from, to}]:
		fate = "undeliverable"
	case s.chance(s.faultPercent):
		fate = "lost"
	case s.chance(s.faultPercent):
		fate, s.late = "late", append(s.late, m)
	case s.chance(s.faultPercent):
		fate, s.late = "repeated", append(s.late, m)
	}
	s.report.totals["network: "+fate]++
	s.report.trace("%s: %v from %d to %d, term %d, at %d/%d, %d entries, commit %d, reject=%v",
		fate, m.GetType(), m.GetFrom(), m.GetTo(), m.GetTerm(), m.GetLogTerm(), m.GetIndex(), len(m.Entries), m.GetCommit(), m.GetReject())
	switch {
	case fate == "carried" || fate == "repeated":
		to.replica.Step(proto.CloneOf(m.Message))
	case m.from.replica != nil && s.chance(30):
		m.from.replica.Unreachable(m.GetTo())
	default:
		return
	}
	s.quiesce()
}

// release lets some of the late messages go on.
func (s *clusterSim) release(percent int) {
	s.late = slices.DeleteFunc(s.late, func(m packet) bool {
		goes := s.chance(percent)
		if goes {
			s.inFlight = append(s.inFlight, m)
		}
		return goes
	})
}

// dropAllFor loses the messages that are on their way to a node.
func (s *clusterSim) dropAllFor(p *peer) {
	isFor := func(m packet) bool { return m.GetTo() == p.id }
	s.inFlight, s.late = slices.DeleteFunc(s.inFlight, isFor), slices.DeleteFunc(s.late, isFor)
}

// partition isolates a node, and in a large cluster perhaps another with it.
func (s *clusterSim) partition(p *peer) {
	apart := []*peer{p}
	if len(s.peers) > 3 && s.chance(50) {
		apart = append(apart, pick(s.rng, s.peers...))
	}
	s.sever(pick(s.rng, "both ways", "both ways", "inwards", "outwards", "at random"), apart...)
}

// sever replaces the current partition.
func (s *clusterSim) sever(kind string, apart ...*peer) {
	s.report.event("partition: " + kind)
	s.report.trace("it is around %s, with %d more", apart[0].name, len(apart)-1)
	s.severed = map[[2]*peer]bool{}
	for _, from := range s.peers {
		for _, to := range s.peers {
			out, in := slices.Contains(apart, from), slices.Contains(apart, to)
			s.severed[[2]*peer{from, to}] = map[string]bool{
				"both ways": out != in, "inwards": in && !out, "outwards": out && !in, "at random": s.chance(30),
			}[kind]
		}
	}
}

func (s *clusterSim) clearFaults() {
	s.report.trace("the network and the disks work again")
	s.severed, s.faultPercent = nil, 0
	s.release(100)
	for _, p := range s.peers {
		p.stalled = false
	}
}
