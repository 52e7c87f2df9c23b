package republish

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/broker/message"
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
	// otherVersions is both of those for the replays whose edit is not the plan's. Having none counts as one edit.
	otherVersions messageSets
	// acked has the originals of the messages that were acked there.
	acked messageSets

	// delayed has the copies that an exchange is still delaying.
	delayed *roaring64.Bitmap
	// definitions caches queues and jobs.
	definitions map[record.Number]record.Record
	// edit is the plan's edit, encoded without a salt, or nil. edits caches how each job's compares with it.
	edit  []byte
	edits map[record.Number]editComparison
}

// An editComparison says whether a job has an edit, and whether it changes its copies as the plan would.
type editComparison struct{ edited, same bool }

func newPriorActivity(log *wal.Reader, edit *message.Edit) *priorActivity {
	a := &priorActivity{
		lineage: newLineage(log), sent: messageSets{}, sending: messageSets{}, otherVersions: messageSets{}, acked: messageSets{},
		delayed: roaring64.New(), definitions: map[record.Number]record.Record{}, edits: map[record.Number]editComparison{},
	}
	if edit != nil {
		a.edit = edit.Encode(message.Salt{})
	}
	return a
}

// compareEdit takes an edit that has been erased, or removed by retention, for another one.
func (a *priorActivity) compareEdit(job record.Number) (editComparison, error) {
	c, known := a.edits[job]
	if known {
		return c, nil
	}
	r, err := a.definition(job)
	start, _ := r.(*record.ReplayStart)
	c.edited = start != nil && start.Edited()
	if c.same = !c.edited && a.edit == nil; c.edited && a.edit != nil {
		var e *editor
		if e, err = readEdit(a.log, job, start); err == nil {
			c.same = bytes.Equal(e.Encode(message.Salt{}), a.edit)
		}
	}
	a.edits[job] = c
	return c, unlessUnsendable(err)
}

// sameVersion returns the message that a known one is a copy of, unless an edit other than the plan's has made it, or 0.
func (a *priorActivity) sameVersion(n record.Number) (record.Number, error) {
	parent, job, err := a.parent(n)
	if parent == 0 {
		return 0, err
	}
	if c, err := a.compareEdit(job); err != nil || c.edited && !c.same {
		return 0, err
	}
	return parent, nil
}

// version returns the first message that a known one descends from without such an edit.
func (a *priorActivity) version(n record.Number) (record.Number, error) {
	for {
		parent, err := a.sameVersion(n)
		if parent == 0 {
			return n, err
		}
		n = parent
	}
}

// mark notes in sets that a job sends message n to some destinations, and so the messages that n descends from unchanged.
func (p *planner) mark(sets messageSets, job, n record.Number, to ...destination) error {
	c, err := p.prior.compareEdit(job)
	if err != nil || p.undo != nil && job < p.undo.since {
		return err
	}
	if !c.same {
		sets = p.prior.otherVersions
	}
	for _, d := range to {
		for m := n; m != 0 && sets.add(d, m) && p.undo == nil; {
			if m, err = p.prior.sameVersion(m); err != nil {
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
		copied, job, err := p.prior.parent(record.Number(n))
		if err = cmp.Or(err, ctx.Err(), p.markDestinations(p.prior.sent, job, &byExchange, record.Number(n), copied, "")); err != nil {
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
			copied, job, err := p.prior.parent(r.Message)
			return cmp.Or(err, p.readRoute(job, copied, &r.Route))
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
	if p.undo != nil && r.Restores.Entered != 0 {
		p.undo.restored.add(undoDestination(job), r.Restores.Entered)
		return nil
	}
	if slices.ContainsFunc(r.Route.Exchanges, func(w record.ExchangeOutcome) bool { return w.Outcome == record.Delayed }) {
		p.prior.delayed.Add(uint64(n))
	}
	if name := cmp.Or(job.Exchange, r.Exchange); job.Target == record.ToOriginalExchange && name != "" {
		err = p.mark(p.prior.sent, r.Job, r.CopyOf, destination{exchange: name})
	}
	return cmp.Or(err, p.readRoute(r.Job, r.CopyOf, &r.Route))
}

// readRoute notes where a job's copy of message n went.
func (p *planner) readRoute(job, n record.Number, route *record.Route) error {
	for _, t := range route.Targets {
		d, ok, err := p.queueInVHost(t.Queue)
		if ok && t.Outcome == record.Accepted {
			err = p.mark(p.prior.sent, job, n, d)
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
			err = cmp.Or(err, p.markDestinations(p.prior.sent, r.Job, job, it.Message, it.Message, ""))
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
			if err := cmp.Or(ctx.Err(), p.readPending(state, job, &e)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *planner) readPending(state *index.State, job *index.Job, m *index.Selected) (err error) {
	if !p.prior.knows(m.Message) {
		return nil
	}
	if p.undo != nil && m.Restores.Entered != 0 {
		p.undo.restoring.add(undoDestination(job.Started), m.Restores.Entered)
		return nil
	}
	// A message that has left the queue that it was to be taken off is not sent.
	e, held := state.FindSelected(m)
	if m.Queue != 0 && !held {
		return nil
	}
	var diedIn string
	if job.Started.Target == record.BackToSource {
		diedIn, err = returnsTo(p.log, state.Queue(m.Queue).Declared.Name, m.Parked, e.Overlay)
		if err == nil && diedIn == "" {
			diedIn, err = p.importedSource(m.Message)
		}
		if err != nil {
			return unlessUnsendable(err)
		}
	}
	return p.markDestinations(p.prior.sending, job.Number, job.Started, m.Message, m.Message, diedIn)
}

func (p *planner) importedSource(n record.Number) (string, error) {
	payload, err := p.payloads.Payload(uint64(n))
	if err != nil {
		return "", err
	}
	m, err := message.Restore(payload, message.Changes{})
	if err != nil {
		return "", err
	}
	return undoImportedDeath(new(message.Content), &m.Properties), nil
}

// markDestinations adds the message marked to the sets of the destinations that a job sends the message routed to. If the job's edit
// is the plan's, its copies are routed like the plan's.
func (p *planner) markDestinations(sets messageSets, n record.Number, job *record.ReplayStart, routed, marked record.Number, diedIn string) error {
	publish, _, err := readPublish(p.log, new(record.Decoder), routed)
	if err != nil {
		return unlessUnsendable(err)
	}
	to, err := p.destinations(job, p.editor, routed, publish, diedIn)
	if err != nil {
		return unlessUnsendable(err)
	}
	return p.mark(sets, n, marked, to...)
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
