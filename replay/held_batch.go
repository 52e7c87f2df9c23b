package replay

import (
	"cmp"
	"errors"
	"slices"

	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/broker/routing"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/wal"
)

// A heldBatch is a run of entries whose records one worker reads. Workers only read the fields of their heldLister.
type heldBatch struct {
	items []heldItem
	// bytes sums the bodies that an expression will read.
	bytes int

	// These are nil until the batch is first used.
	reader    *failureReader
	evaluator *evaluator
	// keyPattern is the worker's own, since a pattern is for one goroutine.
	keyPattern *routing.Pattern
	// order has the items that a pass reads, by record.
	order []orderedItem
	// values has the batch's values of each header, by their encoding.
	values [maxGroupHeaders]map[string]*headerValue
}

type orderedItem struct {
	record record.Number
	item   *heldItem
}

type heldItem struct {
	Held
	// at is the log time of its last dead-lettering, or else of its publish.
	at record.Time
	// matches means that it matches the filter, apart from the expression. verdict is the expression's, if a worker has run it.
	matches bool
	verdict *verdict
	// hasExchange and hasKey mean that it matches the filter's Exchange and RoutingKey.
	hasExchange, hasKey bool
	// headers are the values of the lister's headers. They are nil if the payload cannot be read.
	headers [maxGroupHeaders]*headerValue
}

// inLogOrder returns the items for which recordOf is not 0, by that record.
func (b *heldBatch) inLogOrder(items []heldItem, recordOf func(*heldItem) record.Number) []orderedItem {
	b.order = b.order[:0]
	for i := range items {
		if n := recordOf(&items[i]); n != 0 {
			b.order = append(b.order, orderedItem{n, &items[i]})
		}
	}
	slices.SortFunc(b.order, func(x, y orderedItem) int { return cmp.Compare(x.record, y.record) })
	return b.order
}

// heldRun is how many items are read together. A message often dies soon after its publish, and the log's cache then still has the
// block from the first pass over a run when the second needs it.
const heldRun = 256

func (l *heldLister) read(b *heldBatch) {
	if len(b.items) == 0 {
		return
	}
	if b.reader == nil {
		b.reader, b.keyPattern = newFailureReader(newNameResolver(l.log, "")), routing.NewPattern(l.filter.RoutingKey)
	}
	for run := range slices.Chunk(b.items, heldRun) {
		if l.readRun(b, run); l.where != nil {
			l.evaluate(b, run)
		}
	}
}

// readRun fills in items from their dead-letter records and then, only where that is not enough, from their messages.
func (l *heldLister) readRun(b *heldBatch, run []heldItem) {
	fr := b.reader
	fr.letters.Rewind()
	fr.publishes.Rewind()
	for _, o := range b.inLogOrder(run, func(it *heldItem) record.Number { return it.Overlay }) {
		if at, ok := fr.readLetter(o.record); ok {
			o.item.at, o.item.Cause, o.item.Source = at, fr.letter.Reason.String(), fr.subject(fr.letter.Queue).queue
			l.noteRoute(b, o.item, fr.letter.Exchange, fr.letter.RoutingKey)
		}
	}
	for _, o := range b.inLogOrder(run, l.publishToRead) {
		if l.needsPublish(o.item) {
			l.readMessage(b, o.item)
		} else {
			l.readHeaders(b, o.item)
		}
	}
}

func (l *heldLister) noteRoute(b *heldBatch, it *heldItem, exchange, key string) {
	f := &l.filter
	// An exchange that delays the messages need not be the one that they were published to.
	it.hasExchange = it.hasExchange || allows(f.Exchange, cmp.Or(exchange, DefaultExchange)) || l.current.queue == ""
	it.hasKey = it.hasKey || f.RoutingKey == "" || b.keyPattern.Matches(key)
}

// publishToRead returns an item's message if that must be read. If not, it completes the item and returns 0.
func (l *heldLister) publishToRead(it *heldItem) record.Number {
	if cause := causeIn(it.State); cause != "" {
		it.Cause, it.Source = cause, l.current.queue
	} else if it.State == stateDying {
		it.Cause, it.Source = it.Reason.String(), l.current.queue
	}
	if it.at == 0 {
		return it.Message
	}
	it.Time = l.clock.Wall(it.at)
	it.matches = l.filter.matchesFailure(it.Cause, it.Source) && l.inRange(it)
	return choose(it.matches && (len(l.headers) > 0 || l.needsPublish(it)), it.Message, 0)
}

// needsPublish reports whether an item's dead-letter record, if it has one, leaves open something that its Publish tells.
func (l *heldLister) needsPublish(it *heldItem) bool {
	return it.at == 0 || !it.hasExchange || !it.hasKey || l.filter.MessageID != "" || l.filter.CorrelationID != ""
}

func (l *heldLister) inRange(it *heldItem) bool {
	n, since, until := uint64(cmp.Or(it.Overlay, it.Message)), l.filter.Since, l.filter.Until
	return l.withEvent != nil || n >= since.Record && (until.Record == 0 || n <= until.Record) && l.since <= it.at && it.at <= l.until
}

func (l *heldLister) readMessage(b *heldBatch, it *heldItem) {
	f, fr := &l.filter, b.reader
	at, ok := fr.readPublish(it.Message)
	if !ok {
		fr.publish = record.Publish{}
	}
	l.noteRoute(b, it, fr.publish.Exchange, fr.publish.RoutingKey)
	it.matches = it.hasExchange && it.hasKey && allows(f.MessageID, fr.publish.MessageID) && allows(f.CorrelationID, fr.publish.CorrelationID)
	if it.at == 0 && ok {
		it.at, it.Time = at, l.clock.Wall(at)
	}
	if it.matches && ok && it.Cause == "" {
		if d := fr.publishedDeath(it.Message, l.current.queue); d != nil {
			it.Cause, it.Source, it.Imported = d.Reason.String(), d.Queue, true
			if died := timeOfDeath(d, it.Time); !died.Equal(it.Time) {
				it.at, it.Time = l.clock.LogTime(died), died
			}
		}
	}
	if it.matches = it.matches && f.matchesFailure(it.Cause, it.Source) && l.inRange(it); it.matches && ok && it.Cause != "" {
		l.readHeaders(b, it)
	}
}

// readHeaders decodes only the headers that are asked for, and each of their values once for a batch.
func (l *heldLister) readHeaders(b *heldBatch, it *heldItem) {
	fr := b.reader
	if len(l.headers) == 0 || !fr.readContent(it.Message) {
		return
	}
	var values [maxGroupHeaders]*headerValue
	for i, name := range l.headers {
		encoded := field.FindHeader(fr.content.Properties, name)
		if message.IsBrokerHeader(name) {
			var ok bool
			if encoded, ok = fr.brokerHeader(&it.Held, name, encoded); !ok {
				return
			}
		}
		if values[i] = b.values[i][string(encoded)]; values[i] != nil {
			continue
		}
		if len(b.values[i]) >= maxCachedValues || b.values[i] == nil {
			b.values[i] = map[string]*headerValue{}
		}
		value, _ := field.ParseValue(encoded) // a missing header is nil
		if values[i] = newHeaderValue(name, value); len(encoded) <= maxCachedValue {
			b.values[i][string(encoded)] = values[i]
		}
	}
	it.headers = values
}

// How many values of a header a worker caches, and how long each may be.
const (
	maxCachedValues = 256
	maxCachedValue  = 4 << 10
)

// brokerHeader returns a header that the broker may have added to a copy, or replaced. It is encoded, as published is.
func (fr *failureReader) brokerHeader(h *Held, name string, published []byte) (_ []byte, ok bool) {
	var own field.Table
	if value, err := field.ParseValue(published); err == nil {
		own = field.Table{{Name: name, Value: value}}
	}
	c := fr.copyOfEntry(h.Owner, &h.Entry)
	headers, err := c.headers(fr.letters, own)
	if err != nil && !errors.Is(err, wal.ErrDamaged) {
		fr.err = cmp.Or(fr.err, err)
	}
	value, _ := headers.Get(name)
	return field.AppendValue(nil, value), err == nil
}

// evaluate runs the expression on the items that match so far, but for large ones, which are left to the query's own goroutine.
func (l *heldLister) evaluate(b *heldBatch, run []heldItem) {
	if b.evaluator == nil {
		b.evaluator = l.where.forWorker()
	}
	b.evaluator.payloads.Rewind()
	b.evaluator.overlays.Rewind()
	order := b.inLogOrder(run, func(it *heldItem) record.Number { return choose(it.matches && it.Size <= batchBytes, it.Message, 0) })
	verdicts := make([]verdict, len(order))
	for i, o := range order {
		b.evaluator.budget.empty()
		verdicts[i] = b.evaluator.evaluate(l.targetOf(b, o.item))
		o.item.verdict = &verdicts[i]
	}
}

func (l *heldLister) targetOf(b *heldBatch, it *heldItem) target {
	return l.where.target(it.Message, l.current.vhost, b.reader.copyOfEntry(it.Owner, &it.Entry))
}
