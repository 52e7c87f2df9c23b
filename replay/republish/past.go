package republish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// maxLookups is the most messages that are looked up. For more, one pass over the log is quicker.
const maxLookups = 4096

const taskPast = "looking for earlier replays and acks"

// messageSets has a set of messages for each destination.
type messageSets map[destination]*roaring64.Bitmap

// add reports whether n is new to d.
func (s messageSets) add(d destination, n record.Number) bool {
	if s[d] == nil {
		s[d] = roaring64.New()
	}
	return s[d].CheckedAdd(uint64(n))
}

func (s messageSets) has(d destination, n record.Number) bool {
	return s[d] != nil && s[d].Contains(uint64(n))
}

func (s messageSets) hasAny(to []destination, n record.Number) bool {
	return slices.ContainsFunc(to, func(d destination) bool { return s.has(d, n) })
}

// past is what has become of a plan's candidates and their copies, in the virtual host that it sends to.
// Destinations go by name, so a queue that was declared anew is still the same.
type past struct {
	*lineage
	// sent has each message of which a replay has sent a copy there, or a copy of a copy.
	// sending has those that a running replay has yet to send.
	sent, sending messageSets
	// acked has the originals of the messages that were acked there.
	acked messageSets

	// delayed has the copies that an exchange still holds.
	delayed *roaring64.Bitmap
	// definitions caches queues and jobs.
	definitions map[record.Number]record.Record
}

func newPast(log *wal.Reader) *past {
	return &past{
		lineage: newLineage(log), sent: messageSets{}, sending: messageSets{}, acked: messageSets{},
		delayed: roaring64.New(), definitions: map[record.Number]record.Record{},
	}
}

// mark adds message n, and those that it descends from, to some destinations' sets.
func (h *past) mark(sets messageSets, n record.Number, to ...destination) (err error) {
	for _, d := range to {
		for m := n; m != 0 && sets.add(d, m); {
			if m, err = h.parent(m); err != nil {
				return err
			}
		}
	}
	return nil
}

// definition returns the record that began a queue or a job, or nil if the log no longer has it.
func (h *past) definition(n record.Number) (record.Record, error) {
	if r, ok := h.definitions[n]; ok {
		return r, nil
	}
	stored, err := h.log.Record(uint64(n))
	if err == nil {
		h.definitions[n], err = record.Decode(stored.Body)
	}
	if err != nil && !errors.Is(err, wal.ErrNotKept) {
		return nil, fmt.Errorf("record %d: %w", n, err)
	}
	return h.definitions[n], nil
}

// readPast fills p.past, whose lineage has the candidates. The log is read up to a later record
// than the state's, so a running job's message is in that job's list, or among the sent, or both.
func (p *planner) readPast(ctx context.Context, state *index.State) error {
	known := p.past.known
	for unread := known.Clone(); !unread.IsEmpty(); {
		if unread.GetCardinality() > maxLookups {
			if err := p.scanFrom(ctx, unread.Minimum()); err != nil {
				return err
			}
			break
		}
		query := lookup.Query{Progress: func(done, total uint64) { p.report(taskPast, done, total) }}
		for n := range roaring64.Values(unread) {
			query.Messages = append(query.Messages, record.Number(n))
		}
		before := known.Clone()
		if err := p.lookups.Scan(ctx, query, p.readRecord); err != nil {
			return err
		}
		// The copies that this found have a past of their own.
		unread = roaring64.AndNot(known, before)
	}
	byExchange := record.ReplayStart{Target: record.ToOriginalExchange, VHost: p.job.VHost}
	for n := range roaring64.Values(p.past.delayed) {
		copied, err := p.past.parent(record.Number(n))
		if err = cmp.Or(err, ctx.Err(), p.markDestinations(p.past.sent, &byExchange, record.Number(n), copied, "")); err != nil {
			return err
		}
	}
	return p.readRunningJobs(ctx, state)
}

func (p *planner) scanFrom(ctx context.Context, from uint64) error {
	from, to := max(from, p.log.Kept().Base+1), p.log.End().Record
	var decoder record.Decoder
	return p.log.Scan(ctx, from, func(stored wal.Record) error {
		if done := stored.Number - from + 1; done%progressStep == 0 {
			p.report(taskPast, done, max(done, to-from+1))
		}
		r, err := decoder.Decode(stored.Body)
		if err != nil {
			return fmt.Errorf("record %d: %w", stored.Number, err)
		}
		return p.readRecord(stored, r)
	})
}

// readRecord may be given a record twice.
func (p *planner) readRecord(stored wal.Record, r record.Record) error {
	switch r := r.(type) {
	case *record.Publish:
		if n := record.Number(stored.Number); r.CopyOf != 0 && p.past.addCopy(n, r) {
			return p.readCopy(n, r)
		}
	case *record.Release:
		if p.past.delayed.CheckedRemove(uint64(r.Message)) {
			copied, err := p.past.parent(r.Message)
			return cmp.Or(err, p.readRoute(copied, &r.Route))
		}
	case *record.ReplayPass:
		return p.readPass(r)
	case *record.Ack:
		return p.readAcks(r.Items, false)
	case *record.Deliver:
		return p.readAcks(r.Items, true)
	}
	return nil
}

func (p *planner) readCopy(n record.Number, r *record.Publish) error {
	job, err := p.jobWithSameVHost(r.Job)
	if job == nil {
		return err
	}
	if slices.ContainsFunc(r.Route.Stops, func(w record.Waypoint) bool { return w.Outcome == record.Delayed }) {
		p.past.delayed.Add(uint64(n))
	}
	if job.Target == record.ToOriginalExchange && r.Exchange != "" {
		err = p.past.mark(p.past.sent, r.CopyOf, destination{exchange: r.Exchange})
	}
	return cmp.Or(err, p.readRoute(r.CopyOf, &r.Route))
}

// readRoute notes where a copy of message n went.
func (p *planner) readRoute(n record.Number, route *record.Route) error {
	for _, t := range route.Targets {
		d, ok, err := p.queueInVHost(t.Queue)
		if ok && t.Outcome == record.Accepted {
			err = p.past.mark(p.past.sent, n, d)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readPass notes what another broker has confirmed.
func (p *planner) readPass(r *record.ReplayPass) error {
	job, err := p.jobWithSameVHost(r.Job)
	if job == nil || r.Skipped != 0 {
		return err
	}
	for _, it := range r.Items {
		if p.past.knows(it.Message) {
			err = cmp.Or(err, p.markDestinations(p.past.sent, job, it.Message, it.Message, ""))
		}
	}
	return err
}

func (p *planner) readAcks(items record.Items, onlyAutomatic bool) error {
	for i := range items {
		it := &items[i]
		if onlyAutomatic && !it.AutoAck || it.Queue == 0 || !p.past.knows(it.Message) {
			continue
		}
		d, ok, err := p.queueInVHost(it.Queue)
		if ok {
			var original record.Number
			original, err = p.past.original(it.Message)
			p.past.acked.add(d, original)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) readRunningJobs(ctx context.Context, state *index.State) error {
	for _, job := range state.Jobs() {
		if !p.sharesVHost(job.Number, job.Started) {
			continue
		}
		for e := range job.Pending() {
			if err := cmp.Or(ctx.Err(), p.readPending(state, job.Started, &e)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *planner) readPending(state *index.State, job *record.ReplayStart, e *index.Entry) error {
	if !p.past.knows(e.Message) {
		return nil
	}
	if job.Target != record.BackToSource {
		return p.markDestinations(p.past.sending, job, e.Message, e.Message, "")
	}
	// A dead letter that has left its queue is not sent.
	if q := state.Queue(e.Queue); q != nil {
		for letter := range q.Ready(e.Place) {
			if letter.Place != e.Place {
				break
			}
			diedIn, err := lastDiedIn(p.log, letter.Overlay)
			if err != nil {
				return unlessUnsendable(err)
			}
			return p.markDestinations(p.past.sending, job, e.Message, e.Message, diedIn)
		}
	}
	return nil
}

// markDestinations marks a message for wherever a job sends the routed one.
func (p *planner) markDestinations(sets messageSets, job *record.ReplayStart, routed, marked record.Number, diedIn string) error {
	var decoder record.Decoder
	publish, _, err := readPublish(p.log, &decoder, routed)
	if err != nil {
		return unlessUnsendable(err)
	}
	to, err := p.destinations(job, routed, publish, diedIn)
	if err != nil {
		return unlessUnsendable(err)
	}
	return p.past.mark(sets, marked, to...)
}

func unlessUnsendable(err error) error {
	if unsendable(err) != 0 {
		return nil
	}
	return err
}

// jobWithSameVHost returns the job that record n began, or nil unless it sends into the plan's virtual host.
func (p *planner) jobWithSameVHost(n record.Number) (*record.ReplayStart, error) {
	r, err := p.past.definition(n)
	if job, ok := r.(*record.ReplayStart); ok && p.sharesVHost(n, job) {
		return job, nil
	}
	return nil, err
}

// queueInVHost returns the queue that record n declared, if that is in the plan's virtual host.
func (p *planner) queueInVHost(n record.Number) (destination, bool, error) {
	r, err := p.past.definition(n)
	if q, ok := r.(*record.QueueDeclare); ok && p.isLocalTarget(n, q.VHost) {
		return destination{queue: q.Name}, true, nil
	}
	return destination{}, false, err
}
