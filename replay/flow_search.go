package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/wal"
)

const (
	// maxClimb is how many ancestors one pass adds, so that those of an endless chain leave room for the descendants.
	maxClimb = maxFlowMessages / 10
	// The search for the message that a reply names goes back by firstLookBack records, and then by ever more.
	firstLookBack = 1 << 8
	maxLookBack   = 1 << 20
)

// A flow finds the messages that are linked to some others.
//
// Each pass through the index looks for the ids of the messages that it finds from then on. So effects, which come after their
// causes, need no further pass. The next pass looks for those ids only in the part that this one had already read.
type flow struct {
	*tracer
	query   FlowQuery
	members map[record.Number]*flowMember
	// firstWith has the earliest member with each id, and sought the ids that a pass has looked for or will.
	firstWith map[flowID]record.Number
	sought    map[flowID]bool
	// lookedBack has the ids that admitAnswered has tried.
	lookedBack map[flowID]bool
	// climbing has the members whose causes have yet to be read.
	climbing []*flowMember
	// lostCause means that retention has removed one of those.
	lostCause bool

	// at is how far the present pass has read, and to is where it ends. widen adds to its query.
	at, to record.Number
	widen  func(lookup.Query)
	// nextPass is empty while its To is 0.
	nextPass lookup.Query
	searches int
}

// A flowID is a value that links the messages that have it.
type flowID struct {
	kind  Link
	value string
}

// ids are those that the query names. At most one is not empty.
func (q FlowQuery) ids() []flowID {
	return []flowID{{LinkMessageID, q.MessageID}, {LinkCorrelationID, q.CorrelationID}, {LinkTrace, q.trace().String()}}
}

type flowMember struct {
	FlowMessage
	number, copyOf, holding record.Number
	trace                   record.TraceID
	// infers means that holding is its cause, for all that the ids say.
	infers   bool
	children []*flowMember
	// received has the record of its deliveries to each connection.
	received map[uint64][]record.Number
}

func (m *flowMember) messageID() flowID     { return flowID{LinkMessageID, m.MessageID} }
func (m *flowMember) correlationID() flowID { return flowID{LinkCorrelationID, m.CorrelationID} }
func (m *flowMember) traceID() flowID       { return flowID{LinkTrace, m.TraceID} }

// answers is the message id that its correlation id may name.
func (m *flowMember) answers() flowID { return flowID{LinkMessageID, m.CorrelationID} }

// ids are those that it is found by.
func (m *flowMember) ids() []flowID { return []flowID{m.messageID(), m.correlationID(), m.traceID()} }

// relatives are the ids of the messages that it says it belongs with.
func (m *flowMember) relatives() []flowID {
	return []flowID{m.answers(), m.correlationID(), m.traceID()}
}

func (m *flowMember) hasRelatives() bool { return m.CorrelationID != "" || m.TraceID != "" }

func newFlow(t *tracer, q FlowQuery) *flow {
	return &flow{
		tracer: t, query: q, members: map[record.Number]*flowMember{},
		firstWith: map[flowID]record.Number{}, sought: map[flowID]bool{}, lookedBack: map[flowID]bool{},
	}
}

// hasIDs reports whether a member has an id that earlier messages may share.
func (f *flow) hasIDs() bool {
	for _, m := range f.members {
		if m.hasRelatives() {
			return true
		}
	}
	return false
}

// search finds the members.
func (f *flow) search(ctx context.Context) error {
	if err := f.begin(ctx); err != nil {
		return err
	}
	if len(f.members) == 0 && f.query.Message == 0 && f.kept.Base > 0 {
		if err := f.beginBeforeHistory(ctx); err != nil {
			return err
		}
	}
	for f.nextPass.To != 0 || len(f.climbing) > 0 {
		q := f.nextPass
		f.nextPass = lookup.Query{}
		if err := f.pass(ctx, q); err != nil {
			return err
		}
	}
	return nil
}

// begin makes the first pass. That of a single message reads on from there, so that a flow that is too large has its effects.
func (f *flow) begin(ctx context.Context) error {
	q := lookup.Query{To: f.last, Losses: true}
	if n := record.Number(f.query.Message); n != 0 {
		if err := f.findNumber(n); errors.Is(err, wal.ErrNotKept) {
			return fmt.Errorf("message %d %w: %s", n, ErrNotFound, retentionNote(f.kept, f.clock))
		} else if err != nil {
			return err
		}
		clear(f.only)
		m := f.readMember(n)
		if m == nil {
			return f.err
		}
		q.From, f.at, f.to, f.widen = n, n, f.last, func(more lookup.Query) { addTo(&q, more) }
		if err := f.admit(m); err != nil {
			return err
		}
	}
	f.lookFor(&q, f.query.ids()...)
	return f.pass(ctx, q)
}

// beginBeforeHistory looks for the query's id among the messages that were queued when history begins, which no pass finds.
func (f *flow) beginBeforeHistory(ctx context.Context) error {
	q, wanted := lookup.Query{To: f.last}, f.query.ids()
	f.at, f.to, f.widen = 0, f.last, func(more lookup.Query) { addTo(&q, more) }
	isWanted := func(id flowID) bool { return id.value != "" && slices.Contains(wanted, id) }
	var err error
	locateErr := f.locate(ctx, record.Number(f.kept.Base), func(n record.Number) bool {
		if err != nil || f.members[n] != nil {
			return false
		}
		if m := f.readMember(n); m != nil && slices.ContainsFunc(m.ids(), isWanted) {
			err = f.admit(m)
		}
		return false
	})
	if err = cmp.Or(locateErr, err); err != nil || len(f.members) == 0 {
		return err
	}
	return f.pass(ctx, q)
}

// pass admits some ancestors, and then the messages that q finds.
func (f *flow) pass(ctx context.Context, q lookup.Query) error {
	if len(f.climbing) > 0 {
		f.at, f.to, f.widen = q.From, f.last, func(more lookup.Query) { q.To = f.last; addTo(&q, more) }
		if err := f.climb(ctx); err != nil {
			return err
		}
	}
	if f.to = q.To; f.to == 0 {
		return nil
	}
	if err := f.countSearch(); err != nil {
		return err
	}
	q.Progress = f.options.searching
	return f.history.lookups.ScanWidening(ctx, q, func(stored wal.Record, r record.Record, widen func(lookup.Query)) error {
		f.at, f.widen = record.Number(stored.Number), widen
		p, ok := r.(*record.Publish)
		if !ok {
			f.firstLoss = cmp.Or(f.firstLoss, f.at)
			return nil
		}
		return cmp.Or(f.consider(ctx, f.at, p, record.Time(stored.Time)), f.err, throttle.Yield(ctx))
	})
}

func (f *flow) countSearch() error {
	if f.searches++; f.searches > maxFlowSearches {
		return fmt.Errorf("%w: following it has reached the limit of %d searches; start from a message at the edge to see more", ErrFlowLimit, maxFlowSearches)
	}
	return nil
}

// consider admits a publish that a pass has found, unless all that links it is an inference that its ids overrule.
func (f *flow) consider(ctx context.Context, n record.Number, r *record.Publish, at record.Time) (err error) {
	if f.members[n] != nil {
		return nil
	}
	m := f.newMember(n, r, at)
	if m == nil {
		return nil
	}
	linked := f.members[m.copyOf] != nil
	for _, id := range m.ids() {
		linked = linked || f.sought[id]
	}
	if held := f.members[m.holding]; !linked && held != nil {
		m.infers, err = f.mayInfer(ctx, m, held)
	}
	if err != nil || !linked && !m.infers {
		return err
	}
	return f.admit(m)
}

// mayInfer reports whether held, which m's publisher had unacked, counts as its cause. It does not if their ids differ, or if m's
// ids link it to an earlier message.
func (f *flow) mayInfer(ctx context.Context, m, held *flowMember) (bool, error) {
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	if !m.hasRelatives() || differ(m.TraceID, held.TraceID) || differ(m.CorrelationID, held.CorrelationID) {
		return !m.hasRelatives(), nil
	}
	for _, id := range m.relatives() {
		if first, found := f.firstWith[id]; found && first < m.number {
			return false, nil
		}
	}
	if err := f.countSearch(); err != nil {
		return false, err
	}
	related := false
	q := lookup.Query{To: m.number - 1, MessageID: m.CorrelationID, CorrelationID: m.CorrelationID}
	if m.TraceID != "" {
		q.TraceIDs = []record.TraceID{m.trace}
	}
	err := f.history.lookups.Scan(ctx, q, func(stored wal.Record, r record.Record) error {
		if related = f.newMember(record.Number(stored.Number), r.(*record.Publish), 0) != nil; related {
			return lookup.ErrStop
		}
		return cmp.Or(f.err, throttle.Yield(ctx))
	})
	return !related, err
}

// climb admits the causes of some members, and theirs.
func (f *flow) climb(ctx context.Context) (err error) {
	for enough := len(f.members) + maxClimb; len(f.members) < enough && len(f.climbing) > 0 && err == nil; {
		m := f.climbing[0]
		f.climbing = f.climbing[1:]
		if err = f.admitAnswered(ctx, m); err == nil {
			err = f.admitCause(ctx, m)
		}
	}
	return cmp.Or(err, f.err)
}

// admitCause admits the message that m's record names, if it counts.
func (f *flow) admitCause(ctx context.Context, m *flowMember) (err error) {
	n := cmp.Or(m.copyOf, m.holding)
	cause, known := f.members[n]
	if !known && n != 0 {
		cause = f.readMember(n)
	}
	if cause != nil && m.holding != 0 && !m.infers {
		m.infers, err = f.mayInfer(ctx, m, cause)
	}
	if cause == nil || known || err != nil || m.copyOf == 0 && !m.infers {
		return err
	}
	return f.admit(cause)
}

// admitAnswered looks a short way back for the message that m's correlation id names. A pass would find it too, but then a chain of
// replies would take a pass for each.
func (f *flow) admitAnswered(ctx context.Context, m *flowMember) (err error) {
	id := m.answers()
	if id.value == "" || f.lookedBack[id] {
		return nil
	}
	f.lookedBack[id] = true
	for to, window := m.number-1, record.Number(firstLookBack); to > 0 && window <= maxLookBack && f.firstWith[id] == 0 && err == nil; window *= 16 {
		from := to - min(to, window)
		err = f.history.lookups.Scan(ctx, lookup.Query{From: from + 1, To: to, MessageID: id.value}, func(stored wal.Record, r record.Record) error {
			if answered := f.newMember(record.Number(stored.Number), r.(*record.Publish), record.Time(stored.Time)); answered != nil {
				return cmp.Or(f.admit(answered), lookup.ErrStop)
			}
			return f.err
		})
		to = from
	}
	return err
}

// admit adds a member, and has all of history searched for what is linked to it.
func (f *flow) admit(m *flowMember) error {
	if len(f.members) == maxFlowMessages {
		return fmt.Errorf("%w: it has more than the limit of %d messages, perhaps through an id that is used again and again; "+
			"start from a later message to see more, or list that id's events with spoor log", ErrFlowLimit, maxFlowMessages)
	}
	f.members[m.number], f.only[m.number] = m, true
	for _, id := range m.ids() {
		if first, found := f.firstWith[id]; id.value != "" && (!found || m.number < first) {
			f.firstWith[id] = m.number
		}
	}
	if m.copyOf != 0 || m.holding != 0 || m.CorrelationID != "" {
		f.climbing = append(f.climbing, m)
	}
	more := lookup.Query{Causes: []record.Number{m.number}}
	hasNewIDs := f.lookFor(&more, append(m.relatives(), flowID{LinkCorrelationID, m.MessageID})...)
	f.widen(more)
	if m.number >= f.at && f.to == f.last {
		more.Causes = nil
	}
	if f.to < f.last || f.at > 0 && (hasNewIDs || more.Causes != nil) {
		addTo(&f.nextPass, more)
		f.nextPass.To = max(f.nextPass.To, choose(f.to < f.last, f.last, f.at))
	}
	return nil
}

// lookFor adds ids to q, unless they are empty or have been sought before. It reports whether it added any.
func (f *flow) lookFor(q *lookup.Query, ids ...flowID) (added bool) {
	for _, id := range ids {
		if id.value == "" || f.sought[id] {
			continue
		}
		f.sought[id], added = true, true
		switch id.kind {
		case LinkMessageID:
			q.MessageIDs = append(q.MessageIDs, id.value)
		case LinkCorrelationID:
			q.CorrelationIDs = append(q.CorrelationIDs, id.value)
		default:
			q.TraceIDs = append(q.TraceIDs, FlowQuery{TraceID: id.value}.trace())
		}
	}
	return added
}

func addTo(q *lookup.Query, more lookup.Query) {
	q.MessageIDs, q.CorrelationIDs = append(q.MessageIDs, more.MessageIDs...), append(q.CorrelationIDs, more.CorrelationIDs...)
	q.TraceIDs, q.Causes = append(q.TraceIDs, more.TraceIDs...), append(q.Causes, more.Causes...)
}

// readMember is newMember for a record that has not been read. It also returns nil if the record is gone.
func (f *flow) readMember(n record.Number) *flowMember {
	r, at, err := lookup.Read(f.log, new(record.Decoder), n)
	if p, ok := r.(*record.Publish); ok {
		return f.newMember(n, p, at)
	}
	if errors.Is(err, wal.ErrNotKept) {
		f.lostCause = true
	} else if f.err = cmp.Or(f.err, err); err == nil {
		f.lost = cmp.Or(f.lost, n)
	}
	return nil
}

// newMember returns nil for a message that the query leaves out.
func (f *flow) newMember(n record.Number, r *record.Publish, at record.Time) *flowMember {
	o := f.cacheOrigin(n, r)
	vhost, publisher := f.vhostOf(o), f.subject(o.publisher)
	if !allows(f.query.VHost, vhost) || f.query.Visible != nil && !f.query.Visible(vhost, uint64(n)) {
		return nil
	}
	return &flowMember{number: n, copyOf: r.CopyOf, holding: r.Holding, trace: r.Trace.ID, FlowMessage: FlowMessage{
		Message: uint64(n), MessageID: r.MessageID, CorrelationID: r.CorrelationID, TraceID: r.Trace.ID.String(), SpanID: r.Trace.Span.String(),
		Time: f.clock.Wall(at), VHost: vhost, Exchange: r.Exchange, RoutingKey: r.RoutingKey,
		Client: publisher.client, Replay: publisher.name, RolledBack: r.RolledBack, Steps: []*FlowStep{},
	}}
}
