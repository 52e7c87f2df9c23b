package replay

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// How many definitions and messages one question keeps in memory.
const (
	subjectCacheSize = 16384
	originCacheSize  = 32768
)

// maxDepth is the longest chain of definitions: consumer, channel, connection.
const maxDepth = 3

// A subject is what a definition is known by.
type subject struct {
	vhost, queue, exchange, routingKey, destination, name, component string
	client                                                           Client
	job                                                              uint64
}

// An origin is what a message is known by.
type origin struct {
	number                   record.Number
	messageID, correlationID string
	exchange, routingKey     string
	// publisher is the channel or the replay that published it.
	publisher record.Number
	// inQueue says that its publish put it into the queue in question.
	inQueue bool
	// judged says that holds is the verdict of the question's condition.
	judged, holds bool
}

// names turns the numbers in records into names, by reading the records that
// they are the numbers of. After a failure it answers with nothing, and err is set.
type names struct {
	log   *wal.Reader
	clock record.ClockReading
	// queue is the queue in question, if there is one.
	queue    string
	subjects *simplelru.LRU[record.Number, *subject]
	// origins has each message in the slot of its number, until another takes that.
	origins []*origin
	decoder record.Decoder
	depth   int
	// lost is the first record met that a salvage could not read.
	lost record.Number
	err  error
}

func newNames(log *wal.Reader, queue string) *names {
	// NewLRU fails only for a size below 1.
	subjects, _ := simplelru.NewLRU[record.Number, *subject](subjectCacheSize, nil)
	return &names{log: log, queue: queue, subjects: subjects, origins: make([]*origin, originCacheSize)}
}

// subject returns what definition n is known by, which is nothing for 0.
func (ns *names) subject(n record.Number) *subject {
	s, ok := ns.subjects.Get(n)
	if !ok {
		s = &subject{}
		if n != 0 {
			*s = ns.readSubject(n)
		}
		ns.subjects.Add(n, s)
	}
	return s
}

func (ns *names) readSubject(n record.Number) subject {
	ns.depth++
	defer func() { ns.depth-- }()
	switch r := ns.read(n, record.Decode).(type) {
	case record.Definition:
		return ns.subjectOf(n, r)
	case *record.Lost:
		ns.lost = cmp.Or(ns.lost, n)
	default:
		ns.misfit(n, "definition")
	}
	return subject{}
}

func (ns *names) subjectOf(n record.Number, r record.Definition) (s subject) {
	switch r := r.(type) {
	case *record.VHostAdd:
		s.vhost = r.Name
	case *record.UserSet:
		s.name = r.Name
	case *record.Grant:
		s.vhost, s.name = r.VHost, r.User
	case *record.ExchangeDeclare:
		s.vhost, s.exchange = r.VHost, r.Name
	case *record.QueueDeclare:
		s.vhost, s.queue = r.VHost, r.Name
	case *record.Bind:
		s = *ns.subject(r.Source)
		to := ns.subject(r.Destination)
		s.routingKey, s.queue, s.destination = r.RoutingKey, to.queue, to.exchange
	case *record.DeletionStart:
		s = *ns.subject(r.Of)
	case *record.ReplayStart:
		s.vhost, s.name, s.job = r.VHost, r.Name, uint64(n)
	case *record.EraseStart:
		s.job = uint64(n)
	case *record.Parameter:
		s.vhost, s.name, s.component = r.VHost, r.Name, r.Component
	case *record.Hold:
		s.name = r.Name
	case *record.ConnectionOpen:
		s.vhost, s.client = r.VHost, Client{User: r.User, Address: r.Address, Connection: uint64(n), ConnectionName: r.Name}
	case *record.ChannelOpen:
		s = *ns.subject(r.Connection)
		s.client.Channel = r.Channel
	case *record.Consume:
		s = *ns.subject(r.Channel)
		s.queue, s.client.Consumer = ns.subject(r.Queue).queue, r.Tag
	}
	return s
}

// holder returns who a delivery went to, which is nobody if both numbers are 0.
func (ns *names) holder(channel, consumer record.Number) *subject {
	return ns.subject(cmp.Or(consumer, channel))
}

// origin returns what message n is known by.
func (ns *names) origin(n record.Number) *origin {
	if m := ns.origins[n%originCacheSize]; m != nil && m.number == n {
		return m
	}
	switch r := ns.read(n, ns.decoder.Decode).(type) {
	case *record.Publish:
		return ns.learn(n, r)
	case *record.Lost:
		ns.lost = cmp.Or(ns.lost, n)
	default:
		ns.misfit(n, "publish")
	}
	return &origin{number: n}
}

// vhostOf returns where a message was published. Once retention or damage has
// taken its publisher's records, the queues that it went to may still tell.
func (ns *names) vhostOf(m *origin) string {
	vhost := ns.subject(m.publisher).vhost
	if vhost != "" {
		return vhost
	}
	if r, ok := ns.read(m.number, record.Decode).(*record.Publish); ok {
		for _, t := range r.Route.Targets {
			vhost = cmp.Or(vhost, ns.subject(t.Queue).vhost)
		}
		for _, stop := range r.Route.Stops {
			vhost = cmp.Or(vhost, ns.subject(stop.Exchange).vhost)
		}
	}
	return vhost
}

// learn notes a message whose record is at hand.
func (ns *names) learn(n record.Number, r *record.Publish) *origin {
	m := &origin{
		number: n, messageID: r.MessageID, correlationID: r.CorrelationID,
		exchange: r.Exchange, routingKey: r.RoutingKey, publisher: cmp.Or(r.Channel, r.Job),
	}
	for _, t := range r.Route.Targets {
		m.inQueue = m.inQueue || ns.queue != "" && t.Outcome == record.Accepted && ns.subject(t.Queue).queue == ns.queue
	}
	ns.origins[n%originCacheSize] = m
	return m
}

// read returns record n, or nil after a failure or if retention has removed it.
func (ns *names) read(n record.Number, decode func([]byte) (record.Record, error)) record.Record {
	if ns.err != nil || ns.depth > maxDepth {
		return nil
	}
	stored, err := ns.log.Record(uint64(n))
	if err != nil {
		if !errors.Is(err, wal.ErrNotKept) {
			ns.err = err
		}
		return nil
	}
	r, err := decode(stored.Body)
	if err != nil {
		ns.err = fmt.Errorf("record %d: %w", n, err)
	}
	return r
}

// misfit notes that record n could not be read as its kind, unless it is only too old to be named.
func (ns *names) misfit(n record.Number, kind string) {
	if ns.err == nil && (n == 0 || uint64(n) > ns.log.Kept().Base) {
		ns.err = fmt.Errorf("%w: record %d is not the %s that a later one takes it for; run spoor verify", wal.ErrDamaged, n, kind)
	}
}
