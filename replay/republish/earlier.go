package republish

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// maxLookups is the most messages that are looked up. For more, one pass over the log is quicker.
const maxLookups = 4096

const taskPriorActivity = "looking for earlier replays and acks"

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

// priorActivity is the earlier replays and acks of a plan's candidates and their copies, in the target virtual host. Destinations
// are identified by name, so a redeclared queue counts as the same queue.
type priorActivity struct {
	*lineage
	// sent has each message of which a replay has sent a copy, or a copy of a copy, to a destination. sending has the messages
	// that a running replay has yet to send there.
	sent, sending messageSets
	// acked has the originals of the messages that were acked there.
	acked messageSets

	// delayed has the copies that an exchange is still delaying.
	delayed *roaring64.Bitmap
	// definitions caches queues and jobs.
	definitions map[record.Number]record.Record
}

func newPriorActivity(log *wal.Reader) *priorActivity {
	return &priorActivity{
		lineage: newLineage(log), sent: messageSets{}, sending: messageSets{}, acked: messageSets{},
		delayed: roaring64.New(), definitions: map[record.Number]record.Record{},
	}
}

// mark adds message n, and those that it descends from, to some destinations' sets.
func (a *priorActivity) mark(sets messageSets, n record.Number, to ...destination) (err error) {
	for _, d := range to {
		for m := n; m != 0 && sets.add(d, m); {
			if m, err = a.parent(m); err != nil {
				return err
			}
		}
	}
	return nil
}

// definition returns the record that created a queue or a job, or nil if the log no longer has it.
func (a *priorActivity) definition(n record.Number) (record.Record, error) {
	if r, ok := a.definitions[n]; ok {
		return r, nil
	}
	r, _, err := lookup.Read(a.log, new(record.Decoder), n)
	if err == nil {
		a.definitions[n] = r
	} else if !errors.Is(err, wal.ErrNotKept) {
		return nil, err
	}
	return r, nil
}

// readPriorActivity fills p.prior, whose lineage has the candidates. The log is read beyond the state's record, so a running job's message
// is found in that job's list, or among the sent, or both.
func (p *planner) readPriorActivity(ctx context.Context, state *index.State) error {
	known := p.prior.known
	for unread := known.Clone(); !unread.IsEmpty(); {
		if unread.GetCardinality() > maxLookups {
			if err := p.scanFrom(ctx, unread.Minimum()); err != nil {
				return err
			}
			break
		}
		query := lookup.Query{Progress: func(done, total uint64) { report(p.options, taskPriorActivity, done, total) }}
		for n := range roaring64.Values(unread) {
			query.Messages = append(query.Messages, record.Number(n))
		}
		before := known.Clone()
		if err := p.lookups.Scan(ctx, query, p.readRecord); err != nil {
			return err
		}
		// The copies that this pass found have replays and acks of their own.
		unread = roaring64.AndNot(known, before)
	}
	byExchange := record.ReplayStart{Target: record.ToOriginalExchange, VHost: p.job.VHost}
	for n := range roaring64.Values(p.prior.delayed) {
		copied, err := p.prior.parent(record.Number(n))
		if err = cmp.Or(err, ctx.Err(), p.markDestinations(p.prior.sent, &byExchange, record.Number(n), copied, "")); err != nil {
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
			report(p.options, taskPriorActivity, done, max(done, to-from+1))
		}
		r, err := decoder.DecodeRecord(stored.Number, stored.Body)
		if err != nil {
			return err
		}
		return p.readRecord(stored, r)
	})
}

// readRecord may be given a record twice.
func (p *planner) readRecord(stored wal.Record, r record.Record) error {
	switch r := r.(type) {
	case *record.Publish:
		if n := record.Number(stored.Number); r.CopyOf != 0 && p.prior.addCopy(n, r) {
			return p.readCopy(n, r)
		}
	case *record.Release:
		if p.prior.delayed.CheckedRemove(uint64(r.Message)) {
			copied, err := p.prior.parent(r.Message)
			return cmp.Or(err, p.readRoute(copied, &r.Route))
		}
	case *record.ReplayAdvance:
		return p.readRemoteConfirms(r)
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
	if slices.ContainsFunc(r.Route.Exchanges, func(w record.ExchangeOutcome) bool { return w.Outcome == record.Delayed }) {
		p.prior.delayed.Add(uint64(n))
	}
	if job.Target == record.ToOriginalExchange && r.Exchange != "" {
		err = p.prior.mark(p.prior.sent, r.CopyOf, destination{exchange: r.Exchange})
	}
	return cmp.Or(err, p.readRoute(r.CopyOf, &r.Route))
}

// readRoute notes where a copy of message n went.
func (p *planner) readRoute(n record.Number, route *record.Route) error {
	for _, t := range route.Targets {
		d, ok, err := p.queueInVHost(t.Queue)
		if ok && t.Outcome == record.Accepted {
			err = p.prior.mark(p.prior.sent, n, d)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readRemoteConfirms notes what another broker has confirmed.
func (p *planner) readRemoteConfirms(r *record.ReplayAdvance) error {
	job, err := p.jobWithSameVHost(r.Job)
	if job == nil || r.Skipped != 0 {
		return err
	}
	for _, it := range r.Items {
		if p.prior.knows(it.Message) {
			err = cmp.Or(err, p.markDestinations(p.prior.sent, job, it.Message, it.Message, ""))
		}
	}
	return err
}

func (p *planner) readAcks(items record.Items, onlyAutomatic bool) error {
	for i := range items {
		it := &items[i]
		if onlyAutomatic && !it.AutoAck || it.Queue == 0 || !p.prior.knows(it.Message) {
			continue
		}
		d, ok, err := p.queueInVHost(it.Queue)
		if ok {
			var original record.Number
			original, err = p.prior.original(it.Message)
			p.prior.acked.add(d, original)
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

func (p *planner) readPending(state *index.State, job *record.ReplayStart, e *index.Selected) error {
	if !p.prior.knows(e.Message) {
		return nil
	}
	if job.Target != record.BackToSource {
		return p.markDestinations(p.prior.sending, job, e.Message, e.Message, "")
	}
	// A dead letter that has left its queue is not sent.
	if q := state.Queue(e.Queue); q != nil {
		for letter := range q.Ready(e.Position) {
			if letter.Position != e.Position {
				break
			}
			diedIn, err := lastDiedIn(p.log, letter.Overlay)
			if err != nil {
				return unlessUnsendable(err)
			}
			return p.markDestinations(p.prior.sending, job, e.Message, e.Message, diedIn)
		}
	}
	return nil
}

// markDestinations adds the message marked to the sets of the destinations that a job sends the message routed to.
func (p *planner) markDestinations(sets messageSets, job *record.ReplayStart, routed, marked record.Number, diedIn string) error {
	publish, _, err := readPublish(p.log, new(record.Decoder), routed)
	if err != nil {
		return unlessUnsendable(err)
	}
	to, err := p.destinations(job, routed, publish, diedIn)
	if err != nil {
		return unlessUnsendable(err)
	}
	return p.prior.mark(sets, marked, to...)
}

// jobWithSameVHost returns the job that record n started, or nil unless it sends into the plan's virtual host.
func (p *planner) jobWithSameVHost(n record.Number) (*record.ReplayStart, error) {
	r, err := p.prior.definition(n)
	if job, ok := r.(*record.ReplayStart); ok && p.sharesVHost(n, job) {
		return job, nil
	}
	return nil, err
}

// queueInVHost returns the queue that record n declared, if that is in the plan's virtual host.
func (p *planner) queueInVHost(n record.Number) (destination, bool, error) {
	r, err := p.prior.definition(n)
	if q, ok := r.(*record.QueueDeclare); ok && p.isLocalTarget(n, q.VHost) {
		return destination{queue: q.Name}, true, nil
	}
	return destination{}, false, err
}
