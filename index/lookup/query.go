package lookup

import (
	"math"
	"slices"

	"github.com/spoormq/spoor/internal/record"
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
	// Definitions are queues, exchanges, channels, replays and so on. It matches
	// the record that ends each, and a queue's Purge and DropTransient records.
	Definitions []record.Number
	// Restarts matches Start, Stop, Recovery, Restore and Salvage records.
	Restarts bool
	// Replays matches ReplayStart and ReplayEnd records, and each ReplayAdvance that skips.
	Replays bool
	// Losses matches Lost records.
	Losses bool

	// Progress, if set, is called now and then with the records scanned so far and the total.
	Progress func(done, total uint64)
}

// topic is something other than a message that a record can be looked up by.
type topic struct {
	kind   topicKind
	text   string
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
)

// A listener receives what a record mentions. Summaries and queries both get
// it from [mentions], so they cannot disagree.
type listener interface {
	message(record.Number)
	topic(topic)
}

func mentions(n record.Number, r record.Record, l listener) {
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
	case *record.Publish:
		l.message(n)
		if r.MessageID != "" {
			l.topic(topic{kind: ofMessageID, text: r.MessageID})
		}
		if r.CorrelationID != "" {
			l.topic(topic{kind: ofCorrelationID, text: r.CorrelationID})
		}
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
}

// matcher is a query, compiled for matching records and filters.
type matcher struct {
	messages    []record.Number // sorted
	messageKeys []key           // one for each of messages
	topics      map[topic]bool
	kinds       uint // a bit for each kind among topics
	keys        []key
	found       bool
}

func newMatcher(q Query) *matcher {
	m := &matcher{messages: slices.Sorted(slices.Values(q.Messages)), topics: map[topic]bool{}}
	for _, n := range m.messages {
		m.messageKeys = append(m.messageKeys, messageKey(n))
	}
	want := func(wanted bool, t topic) {
		if wanted {
			m.topics[t], m.kinds, m.keys = true, m.kinds|1<<t.kind, append(m.keys, t.key())
		}
	}
	want(q.MessageID != "", topic{kind: ofMessageID, text: q.MessageID})
	want(q.CorrelationID != "", topic{kind: ofCorrelationID, text: q.CorrelationID})
	want(q.Restarts, topic{kind: ofRestarts})
	want(q.Replays, topic{kind: ofReplays})
	want(q.Losses, topic{kind: ofLosses})
	for _, n := range q.Definitions {
		want(n != 0, topic{kind: ofDefinition, number: n})
	}
	return m
}

// earliest returns a record before which none matches.
func (m *matcher) earliest() uint64 {
	switch {
	case len(m.topics) > 0:
		return 1
	case len(m.messages) > 0:
		return max(1, uint64(m.messages[0]))
	}
	return math.MaxUint64
}

func (m *matcher) matches(n record.Number, r record.Record) bool {
	m.found = false
	mentions(n, r, m)
	return m.found
}

func (m *matcher) message(n record.Number) {
	if _, ok := slices.BinarySearch(m.messages, n); ok {
		m.found = true
	}
}

func (m *matcher) topic(t topic) {
	if m.kinds&(1<<t.kind) != 0 && m.topics[t] {
		m.found = true
	}
}
