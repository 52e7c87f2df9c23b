package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/wal"
)

// What statistics can be grouped by.
const (
	ByQueue    = "queue"
	ByConsumer = "consumer"
	ByHour     = "hour"
)

// Grouping says how to divide statistics.
type Grouping struct {
	// By is ByQueue if it is empty. ByConsumer implies ByQueue.
	By []string
	// Zone is where the hours are: UTC if it is empty, or else an offset or a name such as Europe/Berlin.
	Zone string
}

// Validate returns an error if g is invalid.
func (g Grouping) Validate() error {
	for _, by := range g.By {
		if by != ByQueue && by != ByConsumer && by != ByHour {
			return fmt.Errorf("statistics cannot be grouped by %.40q; choose from %s, %s and %s", by, ByQueue, ByConsumer, ByHour)
		}
	}
	_, err := zoneNamed(g.Zone)
	return err
}

// Stats sums up the events of one group. Only the fields that it is grouped by name it.
//
// A percentile is exact for up to 4,096 times, and otherwise at most 1% too high. It is zero if there are none.
type Stats struct {
	// Hour is when the hour begins.
	Hour  time.Time `json:"hour,omitzero"`
	VHost string    `json:"vhost,omitempty"`
	Queue string    `json:"queue,omitempty"`
	Client
	// Of a consumer, Published, Enqueued and DeadLettered are zero.
	Traffic
	// Refused counts nacks and rejects.
	Refused uint64 `json:"refused"`

	// Waits counts the first deliveries from a queue, each timed from when the message entered it.
	Waits   uint64        `json:"waits"`
	WaitP50 time.Duration `json:"wait_p50_ns"`
	WaitP90 time.Duration `json:"wait_p90_ns"`
	WaitP99 time.Duration `json:"wait_p99_ns"`
	WaitMax time.Duration `json:"wait_max_ns"`

	// Handled counts the deliveries that a consumer acked, nacked or rejected, each timed by its Handling, as in a [Delivery].
	Handled     uint64        `json:"handled"`
	HandlingP50 time.Duration `json:"handling_p50_ns"`
	HandlingP90 time.Duration `json:"handling_p90_ns"`
	HandlingP99 time.Duration `json:"handling_p99_ns"`
	HandlingMax time.Duration `json:"handling_max_ns"`
}

// Stats visits the statistics of the events that match f, by hour, virtual host, queue and connection. An event counts in the hour
// in which it happened. f may not have Types, Cause, Source or Earlier. An error from visit ends it, and is returned.
func (h *History) Stats(ctx context.Context, f Filter, by Grouping, visit func(Stats) error) (err error) {
	if len(f.Types) > 0 || f.Earlier || f.selectsFailures() {
		return errors.New("statistics cannot be filtered by type, cause or source, or include earlier publishes; spoor failures counts by cause and source")
	}
	if err := by.Validate(); err != nil {
		return err
	}
	c := &statsCollector{
		report: visit, byConsumer: slices.Contains(by.By, ByConsumer), byHour: slices.Contains(by.By, ByHour),
		groups: map[groupKey]*statsGroup{}, sources: map[[2]record.Number]*statsGroup{},
		arrivals: make([]arrival, arrivalCacheSize), memory: throttle.NewTally(ctx),
	}
	c.byQueue = len(by.By) == 0 || c.byConsumer || slices.Contains(by.By, ByQueue)
	c.zone, _ = zoneNamed(by.Zone) // it is valid
	if c.listing, err = h.newListing(ctx, f, func(Event) error { c.matched = true; return nil }); err != nil {
		return err
	}
	c.reader, c.untimed, c.perEvent = c.count, true, !f.namesOnlyQueues()
	// An event must be matched before the next is read, so it cannot wait in a batch.
	if err := c.runToEnd(ctx, c.scanRecords); err != nil {
		return err
	}
	if c.notTimed > 0 {
		h.options.note("the handling times leave out deliveries that began long before this range: %d", c.notTimed)
	}
	return c.flush()
}

// namesOnlyQueues reports whether an event's queue, time and message number decide if it matches.
func (f Filter) namesOnlyQueues() bool {
	f.VHost, f.Queue, f.Since, f.Until, f.CheckNames, f.firstMessage, f.visible, f.unread = "", "", When{}, When{}, false, 0, nil, nil
	return reflect.ValueOf(f).IsZero()
}

const (
	// groupBytes and sourceBytes are roughly the memory of an element of groups and of sources.
	groupBytes, sourceBytes = 600, 50
	arrivalCacheSize        = 1 << 16
)

// A statsCollector is one query for statistics. It keeps the groups of one hour at a time.
type statsCollector struct {
	*listing
	report                      func(Stats) error
	byQueue, byConsumer, byHour bool
	zone                        *time.Location
	// perEvent means that each event has to be built and matched against the filter, which sets matched.
	perEvent, matched bool

	hour, hourEnd time.Time
	groups        map[groupKey]*statsGroup
	// sources has the group of each queue and recipient, or nil if the filter leaves the queue out. recent is one of them.
	sources     map[[2]record.Number]*statsGroup
	recent      [2]record.Number
	recentGroup *statsGroup
	// arrivals has the times of recent records that enqueued messages, indexed by their numbers.
	arrivals []arrival
	notTimed int
	memory   throttle.Tally
	bytes    int
}

type groupKey struct {
	vhost, queue string
	client       Client
}

type statsGroup struct {
	Stats
	waits, handlings histogram
}

type arrival struct {
	number record.Number
	time   record.Time
}

// flush reports the groups, and forgets them.
func (c *statsCollector) flush() error {
	groups := slices.SortedFunc(maps.Values(c.groups), func(a, b *statsGroup) int {
		return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Queue, b.Queue),
			cmp.Compare(a.Connection, b.Connection), cmp.Compare(a.Channel, b.Channel), cmp.Compare(a.Consumer, b.Consumer))
	})
	for _, g := range groups {
		if g.Traffic == (Traffic{}) && g.Refused == 0 {
			continue
		}
		g.Hour, g.Waits, g.Handled = c.hour, g.waits.count, g.handlings.count
		g.WaitP50, g.WaitP90, g.WaitP99, g.WaitMax = g.waits.percentiles()
		g.HandlingP50, g.HandlingP90, g.HandlingP99, g.HandlingMax = g.handlings.percentiles()
		if err := c.report(g.Stats); err != nil {
			return err
		}
	}
	clear(c.groups)
	clear(c.sources)
	c.recentGroup, c.bytes = nil, 0
	return nil
}

// group returns the group of an event, or nil if the event does not count. A queue of 0 is none, and client is the event's
// consumer, channel or replay, or 0.
func (c *statsCollector) group(t Type, message, queue, client record.Number) *statsGroup {
	if c.byConsumer && (client == 0 || t == Publish) || c.byQueue && queue == 0 {
		return nil
	}
	source := [2]record.Number{queue, choose(c.byConsumer || queue == 0, client, 0)}
	g := c.recentGroup
	if g == nil || source != c.recent {
		var known bool
		if g, known = c.sources[source]; !known {
			g = c.newSource(source)
		}
		c.recent, c.recentGroup = source, g
	}
	if g == nil || message != 0 && uint64(message) < c.filter.firstMessage || c.perEvent && !c.eventMatches(t, message, queue, client) {
		return nil
	}
	c.found = true
	return g
}

func (c *statsCollector) newSource(source [2]record.Number) (g *statsGroup) {
	queue, client := c.subject(source[0]), c.subject(source[1])
	if vhost := cmp.Or(queue.vhost, client.vhost); allows(c.filter.VHost, vhost) && allows(c.filter.Queue, queue.queue) {
		var key groupKey
		if c.byQueue {
			key = groupKey{vhost, queue.queue, client.client}
		}
		if g = c.groups[key]; g == nil {
			g = &statsGroup{Stats: Stats{VHost: key.vhost, Queue: key.queue, Client: key.client}}
			c.groups[key], c.bytes = g, c.bytes+groupBytes
		}
	}
	c.sources[source], c.bytes = g, c.bytes+sourceBytes
	return g
}

func (c *statsCollector) eventMatches(t Type, message, queue, client record.Number) bool {
	c.item, c.matched = c.subject(client).event(t), false
	if q := c.subject(queue); queue != 0 {
		c.item.VHost, c.item.Queue = q.vhost, q.queue
	}
	c.emit(&c.item, c.origin(message))
	return c.matched
}

// count reads one record.
func (c *statsCollector) count(ctx context.Context, r record.Record) {
	if c.stopwatch == nil {
		c.startStopwatch(ctx)
	}
	if c.byHour {
		c.moveToHour(c.clock.Wall(c.time))
	}
	switch r := r.(type) {
	case *record.Confirm:
	case *record.Publish:
		if c.perEvent {
			c.cacheOrigin(c.number, r)
		}
		c.countRoute(Publish, c.number, cmp.Or(r.Channel, r.Job), &r.Route)
	case *record.DeadLetter:
		c.copy.item = record.Item{Message: r.Message, Position: record.PositionOf(0, c.number)}
		if g := c.group(DeadLetter, r.Message, r.Queue, 0); g != nil {
			g.DeadLettered++
		}
		c.countRoute(DeadLetter, r.Message, 0, &r.Route)
	case *record.Release:
		c.copy.item = record.Item{Message: r.Message, Position: record.PositionOf(0, c.number)}
		c.countRoute(Release, r.Message, 0, &r.Route)
	case *record.Deliver:
		c.eachItem(Deliver, r.Items, c.countDelivery)
	case *record.Ack:
		c.eachItem(Ack, r.Items, func(g *statsGroup, it *record.Item) { g.Acked++; c.timeHandling(g, it) })
	case *record.Nack:
		c.eachItem(choose(r.Reject, Reject, Nack), r.Items, func(g *statsGroup, it *record.Item) { g.Refused++; c.timeHandling(g, it) })
	case *record.Requeue:
		c.eachItem(Requeue, r.Items, func(g *statsGroup, _ *record.Item) { g.Requeued++ })
	case *record.Remove:
		c.eachItem(Drop, choose(r.DeadLetter, nil, r.Items), func(g *statsGroup, _ *record.Item) { g.Dropped++ })
	case *record.Discard:
		c.eachItem(Drop, choose(r.Overlays, nil, r.Items), func(g *statsGroup, it *record.Item) {
			if c.subject(it.Queue).queue != "" { // and not an exchange
				g.Dropped++
			}
		})
	default:
		c.countRemoval(ctx, r)
	}
	c.err = cmp.Or(c.err, c.stopwatch.err, c.memory.Set(c.bytes))
}

// startStopwatch begins early, to time the deliveries that are unacked at the start of the range.
func (c *statsCollector) startStopwatch(ctx context.Context) {
	c.stopwatch = newStopwatch(max(record.Number(c.log.Kept().Base)+1, c.number-min(c.number, maxRewind)), &c.timings)
	c.err = cmp.Or(c.err, c.stopwatch.readUpTo(ctx, c.log, c.number))
}

func (c *statsCollector) moveToHour(now time.Time) {
	if now.Before(c.hour) || !now.Before(c.hourEnd) {
		c.err = cmp.Or(c.err, c.flush())
		c.hour, c.hourEnd = hourOf(now, c.zone)
	}
}

func (c *statsCollector) eachItem(t Type, items record.Items, count func(*statsGroup, *record.Item)) {
	for i := range items {
		it := &items[i]
		if c.perEvent {
			c.copy.item = *it
		}
		if g := c.group(t, it.Message, it.Queue, cmp.Or(it.Consumer, it.Channel)); g != nil {
			count(g, it)
		}
	}
}

func (c *statsCollector) countRoute(t Type, message, publisher record.Number, route *record.Route) {
	c.arrivals[c.number%arrivalCacheSize] = arrival{c.number, c.time}
	// If a group has several queues, a publish counts once, whatever its route.
	once := t == Publish && !c.byQueue && c.filter.Queue == ""
	if once {
		if g := c.group(t, message, 0, publisher); g != nil {
			g.Published++
		}
	}
	for i := range route.Targets {
		if route.Targets[i].Outcome != record.Accepted {
			continue
		}
		if g := c.group(t, message, route.Targets[i].Queue, publisher); g != nil {
			if g.Enqueued++; t == Publish && !once {
				g.Published++
			}
		}
	}
}

func (c *statsCollector) countDelivery(g *statsGroup, it *record.Item) {
	if g.Delivered++; it.AutoAck {
		g.Acked++
	}
	if it.Attempts > 0 {
		g.Redelivered++
		return
	}
	if it.Queue == 0 {
		return
	}
	n := choose(it.Stream, it.Message, it.Position.EnqueuedBy())
	a := c.arrivals[n%arrivalCacheSize]
	if a.number != n {
		stored, err := c.log.Record(uint64(n))
		if err != nil {
			c.err = cmp.Or(c.err, choose(errors.Is(err, wal.ErrNotKept), nil, err))
			return
		}
		a.time = record.Time(stored.Time)
	}
	c.bytes += g.waits.add(time.Duration(c.time-a.time) * time.Microsecond)
}

func (c *statsCollector) timeHandling(g *statsGroup, it *record.Item) {
	if t := c.stopwatch.timings[deliveryKey{it.Channel, it.Tag}]; t != nil {
		c.bytes += g.handlings.add(t.handling)
	} else {
		c.notTimed++
	}
}

// countRemoval counts the messages of a purge or a deletion, if r is one.
func (c *statsCollector) countRemoval(ctx context.Context, r record.Record) {
	removal, ok := bulkRemovalOf(r)
	if !ok || removal.count == 0 || c.subject(removal.from).queue == "" {
		return
	}
	perEvent, visit := c.perEvent, c.visit
	defer func() { c.perEvent, c.visit = perEvent, visit }()
	c.perEvent = false
	found := c.found
	switch g := c.group(Drop, 0, removal.from, 0); {
	case g == nil:
	case perEvent:
		c.found, c.visit = found, func(Event) error { g.Dropped++; return nil }
		c.readRemoved(ctx, removal, new(c.describe(r)))
		c.copy = eventCopy{}
	default:
		g.Dropped += removal.count
	}
}
