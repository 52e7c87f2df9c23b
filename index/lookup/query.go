package lookup

import (
	"cmp"
	"math"
	"slices"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// Query chooses the records, between From and To, that match any of its other fields.
type Query struct {
	// From and To are the first and last record to look at. Zero is no limit.
	From, To record.Number

	// Messages matches each message's Publish, every record that lists it, and
	// the Publish of each copy that a replay made of it.
	Messages []record.Number
	// MessageID and CorrelationID, unless empty, match the Publish records that have them.
	MessageID, CorrelationID string
	// MessageIDs, CorrelationIDs and TraceIDs match the Publish records that have one of them.
	MessageIDs, CorrelationIDs []string
	TraceIDs                   []record.TraceID
	// Causes matches the Publish records whose CopyOf or Holding is one of these messages.
	Causes []record.Number
	// Definitions are queues, exchanges, channels, replays and so on. It matches
	// the record that ends each, and a queue's Purge and DropTransient records.
	Definitions []record.Number
	// Restarts matches Start, Stop, Recovery, Restore and Salvage records.
	Restarts bool
	// Replays matches ReplayStart and ReplayEnd records, and each ReplayAdvance that skips.
	Replays bool
	// Losses matches Lost records.
	Losses bool
	// Topology matches the records that add, replace or remove a virtual host, a user, a grant, a parameter, an exchange, a
	// queue or a binding.
	Topology bool

	// Progress, if set, is called now and then with the records scanned so far and the total.
	Progress func(done, total uint64)
}

// topic is something other than a message or an id that a record can be looked up by.
type topic struct {
	kind   topicKind
	number record.Number
}

type topicKind uint8

const (
	ofMessages topicKind = iota + 1
	ofMessageID
	ofCorrelationID
	ofDefinition
	ofRestarts
	ofReplays
	ofLosses
	ofTrace
	ofTopology
	topicKinds
)

// A kindSet has a bit for each of some kinds.
type kindSet uint32

func (s kindSet) has(kind topicKind) bool { return s&(1<<kind) != 0 }

// A listener receives what a record mentions. Summaries and queries both get
// it from [mentions], so they cannot disagree.
type listener interface {
	message(record.Number)
	// cause is an earlier message that led to a publish.
	cause(record.Number)
	// id is one of a publish's, and not empty. It is valid only during the call.
	id(topicKind, []byte)
	topic(topic)
}

// mentions returns the record too, unless it is a Publish, of which it decodes only a part.
func mentions(stored *wal.Record, d *record.Decoder, l listener) (record.Record, error) {
	var links record.Links
	if d.DecodeLinks(stored.Body, &links) {
		mentionsOfPublish(record.Number(stored.Number), &links, l)
		return nil, nil
	}
	r, err := d.DecodeRecord(stored.Number, stored.Body)
	if err == nil {
		mentionsOfOther(r, l)
	}
	return r, err
}

func mentionsOfPublish(n record.Number, links *record.Links, l listener) {
	l.message(n)
	if links.CopyOf != 0 {
		l.message(links.CopyOf)
	}
	if cause := cmp.Or(links.CopyOf, links.Holding); cause != 0 {
		l.cause(cause)
	}
	if len(links.MessageID) > 0 {
		l.id(ofMessageID, links.MessageID)
	}
	if len(links.CorrelationID) > 0 {
		l.id(ofCorrelationID, links.CorrelationID)
	}
	if len(links.TraceID) > 0 {
		l.id(ofTrace, links.TraceID)
	}
}

func mentionsOfOther(r record.Record, l listener) {
	refs := record.RefsOf(r)
	if refs.Message != 0 {
		l.message(refs.Message)
	}
	for _, m := range refs.Messages {
		l.message(m)
	}
	for i := range refs.Items {
		l.message(refs.Items[i].Message)
	}
	switch r := r.(type) {
	case *record.Purge:
		l.topic(topic{kind: ofDefinition, number: r.Queue})
	case *record.DropTransient:
		l.topic(topic{kind: ofDefinition, number: r.Queue})
	case *record.Start, *record.Stop, *record.Recovery, *record.Restore, *record.Salvage:
		l.topic(topic{kind: ofRestarts})
	case *record.Lost:
		l.topic(topic{kind: ofLosses})
	case *record.ReplayStart:
		l.topic(topic{kind: ofReplays})
	case *record.ReplayAdvance:
		if r.Skipped != 0 {
			l.topic(topic{kind: ofReplays})
		}
	case *record.ReplayEnd:
		l.topic(topic{kind: ofReplays})
		l.topic(topic{kind: ofDefinition, number: r.Of})
	case record.Ending:
		l.topic(topic{kind: ofDefinition, number: r.Ends()})
	}
	switch r.(type) {
	case *record.VHostAdd, *record.VHostDelete, *record.UserSet, *record.UserDelete, *record.Grant, *record.Revoke,
		*record.Parameter, *record.ParameterClear, *record.ExchangeDeclare, *record.ExchangeDelete,
		*record.QueueDeclare, *record.QueueDelete, *record.Bind, *record.Unbind:
		l.topic(topic{kind: ofTopology})
	}
}

// matcher is a query, compiled for matching records and filters.
type matcher struct {
	messages, causes messageSet
	topics           map[topic]bool
	// kinds are those among topics and ids, and keys has their keys by kind.
	kinds kindSet
	keys  [topicKinds][]key
	ids   map[key][]string
	// additions counts the calls of add.
	additions int
	found     bool
}

// A messageSet is sorted.
type messageSet []record.Number

func (s *messageSet) add(more []record.Number) {
	if len(more) > 0 {
		*s = append(*s, more...)
		slices.Sort(*s)
	}
}

func (s messageSet) has(n record.Number) bool {
	if len(s) == 0 || n < s[0] || n > s[len(s)-1] {
		return false
	}
	_, found := slices.BinarySearch(s, n)
	return found
}

// between returns the messages from first to last.
func (s messageSet) between(first, last uint64) messageSet {
	low, _ := slices.BinarySearch(s, record.Number(first))
	high, _ := slices.BinarySearch(s, record.Number(last+1))
	return s[low:high]
}

func newMatcher(q Query) *matcher {
	m := &matcher{topics: map[topic]bool{}, ids: map[key][]string{}}
	m.add(q)
	return m
}

// add makes it match what q does too. It ignores q's range.
func (m *matcher) add(q Query) {
	m.additions++
	m.messages.add(q.Messages)
	m.causes.add(q.Causes)
	want := func(wanted bool, t topic) {
		if wanted && !m.topics[t] {
			m.topics[t], m.kinds, m.keys[t.kind] = true, m.kinds|1<<t.kind, append(m.keys[t.kind], t.key())
		}
	}
	wantID := func(kind topicKind, id string) {
		if k := idKey(kind, []byte(id)); id != "" && !slices.Contains(m.ids[k], id) {
			m.ids[k], m.kinds, m.keys[kind] = append(m.ids[k], id), m.kinds|1<<kind, append(m.keys[kind], k)
		}
	}
	for _, id := range append([]string{q.MessageID}, q.MessageIDs...) {
		wantID(ofMessageID, id)
	}
	for _, id := range append([]string{q.CorrelationID}, q.CorrelationIDs...) {
		wantID(ofCorrelationID, id)
	}
	for _, id := range q.TraceIDs {
		wantID(ofTrace, string(id[:]))
	}
	want(q.Restarts, topic{kind: ofRestarts})
	want(q.Replays, topic{kind: ofReplays})
	want(q.Losses, topic{kind: ofLosses})
	want(q.Topology, topic{kind: ofTopology})
	for _, n := range q.Definitions {
		want(n != 0, topic{kind: ofDefinition, number: n})
	}
}

// earliest returns a record before which none matches.
func (m *matcher) earliest() uint64 {
	if m.kinds != 0 {
		return 1
	}
	first := uint64(math.MaxUint64)
	for _, set := range []messageSet{m.messages, m.causes} {
		if len(set) > 0 {
			first = min(first, max(1, uint64(set[0])))
		}
	}
	return first
}

func (m *matcher) matches(stored *wal.Record, d *record.Decoder) (bool, error) {
	if len(m.messages) == 0 && record.IsTraffic(stored.Body) {
		return false, nil
	}
	m.found = false
	_, err := mentions(stored, d, m)
	return m.found, err
}

func (m *matcher) id(kind topicKind, id []byte) {
	if !m.found && m.kinds.has(kind) {
		for _, wanted := range m.ids[idKey(kind, id)] {
			m.found = m.found || wanted == string(id)
		}
	}
}

func (m *matcher) message(n record.Number) { m.found = m.found || m.messages.has(n) }

func (m *matcher) cause(n record.Number) { m.found = m.found || m.causes.has(n) }

func (m *matcher) topic(t topic) { m.found = m.found || m.kinds.has(t.kind) && m.topics[t] }
