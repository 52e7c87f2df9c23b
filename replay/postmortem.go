package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// How much a Postmortem lists.
const (
	lastEvents      = 20
	unackedExamples = 5
	listedCrashes   = 100
)

// Postmortem is what the log knows of a crash, or of the loss of a cluster's leader. It cannot know the cause.
type Postmortem struct {
	// State is that at the last record before the crash.
	State
	// Started and Version are of the run that crashed, unless retention has removed its start.
	Started time.Time `json:"started,omitzero"`
	Version string    `json:"version,omitempty"`
	// Clustered says that the run was a term of a cluster's leader. Node and Term are known if Started is.
	Clustered bool   `json:"clustered,omitempty"`
	Node      string `json:"node,omitempty"`
	Term      uint64 `json:"term,omitempty"`
	// Failover says that the cluster went on, under the leader that Aftermath names.
	Failover bool `json:"failover,omitempty"`
	// Holders are the consumers that had Unacked messages.
	Holders []Holder `json:"holders"`
	// Aftermath is nil until a broker has started again. It stays nil if the log was salvaged first, and Salvage is then the
	// number of that record.
	Aftermath *Aftermath `json:"recovery,omitempty"`
	Salvage   uint64     `json:"salvage,omitempty"`
	// LastEvents are the last 20 before the crash.
	LastEvents []Event  `json:"last_events"`
	Timeline   Timeline `json:"timeline"`
	// Crashes are the last records before each of the latest 100 crashes, the oldest first.
	Crashes []uint64 `json:"crashes"`
}

// Holder is a consumer with Unacked messages of one queue.
type Holder struct {
	VHost string `json:"vhost"`
	Queue string `json:"queue"`
	Client
	Unacked uint64 `json:"unacked"`
	// Oldest are the five that had been unacked longest.
	Oldest []Message `json:"oldest"`
}

// Aftermath is what recovery did about a crash.
type Aftermath struct {
	// Record and Time are those of the recovery event, and TornFile and Rebuilt its fields.
	Record   uint64    `json:"record"`
	Time     time.Time `json:"time"`
	TornFile string    `json:"torn_file,omitempty"`
	Rebuilt  string    `json:"rebuilt,omitempty"`
	// Node took over in Term, unless a single broker started.
	Node string `json:"node,omitempty"`
	Term uint64 `json:"term,omitempty"`
	// LastRecord is the last record that the recovery wrote.
	LastRecord uint64 `json:"last_record"`
	// Connections counts the connections that were lost.
	Connections uint64   `json:"connections"`
	Effects     []Effect `json:"effects"`
}

// Effect is what recovery did to one queue or exchange. A message that it put back and then dropped counts only as Dropped.
type Effect struct {
	VHost    string `json:"vhost"`
	Queue    string `json:"queue,omitempty"`
	Exchange string `json:"exchange,omitempty"`
	Requeued uint64 `json:"requeued"`
	Dropped  uint64 `json:"dropped"`
	Deleted  bool   `json:"deleted,omitempty"`
}

// A crash is the end of a run without a clean stop.
type crash struct {
	last record.Number
	// start is the Start of the crashed run, and next the Start after it. recovery or salvage is the record that reports the
	// crash. Each may be 0.
	start, next, recovery, salvage record.Number
}

// Postmortem examines the latest crash at or before a point, or the latest of
// all for the zero When. If there is none, the error matches [ErrNotFound].
func (h *History) Postmortem(ctx context.Context, at When) (_ *Postmortem, err error) {
	crashes, err := h.crashes(ctx)
	if err != nil {
		return nil, err
	}
	l, err := h.newListing(ctx, Filter{}, nil)
	if err != nil {
		return nil, err
	}
	c, err := l.chooseCrash(ctx, crashes, at)
	if err != nil {
		return nil, err
	}
	p := &Postmortem{}
	defer func() { err = errors.Join(err, l.past.close()) }()
	for _, c := range crashes[max(0, len(crashes)-listedCrashes):] {
		p.Crashes = append(p.Crashes, uint64(c.last))
	}
	state, err := l.buildTimeline(ctx, c, &p.Timeline)
	if err != nil {
		return nil, err
	}
	var transient map[record.Number]uint64
	damage := index.Guard(func() {
		err = p.read(state, Scope{})
		p.Holders, transient = l.unackedIn(state)
	})
	if damage != nil || err != nil {
		return nil, cmp.Or(damage, err)
	}
	h.options.noteLoss(state.Gap())
	if p.Crashed, p.Salvage = true, uint64(c.salvage); c.salvage == 0 {
		p.TornBytes = h.log.Tail().TornBytes
	}
	if c.start != 0 {
		start := l.eventOf(c.start)
		p.Started, p.Version, p.Node, p.Term = wallIn(state)(l.time), start.Version, start.Node, start.Term
	}
	// A detached node still has a Members record, so that counts only if the Start record is gone.
	p.Clustered = p.Node != "" || c.start == 0 && len(index.DefinitionsOf[*record.Members](state)) > 0
	if c.recovery != 0 {
		e := l.eventOf(c.recovery)
		p.TornBytes, p.Aftermath = int64(e.TornBytes), &Aftermath{Record: e.Record, Time: e.Time, TornFile: e.TornFile, Rebuilt: e.Rebuilt}
		if c.next != 0 {
			next := l.eventOf(c.next)
			p.Aftermath.Node, p.Aftermath.Term, p.Failover = next.Node, next.Term, p.Clustered && next.Node != ""
		}
		err = l.readAftermath(ctx, p.Aftermath, transient)
	}
	if err = cmp.Or(err, l.err); err == nil {
		p.LastEvents, err = h.eventsBefore(ctx, c.last)
	}
	return p, err
}

func (h *History) crashes(ctx context.Context) (all []crash, err error) {
	var earlier, latest record.Number
	ended := false
	err = h.lookups.Scan(ctx, lookup.Query{Restarts: true, Progress: h.options.searching}, func(stored wal.Record, r record.Record) error {
		n := record.Number(stored.Number)
		switch r := r.(type) {
		case *record.Start:
			earlier, latest, ended = latest, n, false
		case *record.Recovery:
			all = append(all, crash{last: r.Last, start: earlier, next: latest, recovery: n})
		case *record.Salvage:
			// A salvage leaves the log as if it had stopped cleanly, so no Recovery record reports this crash.
			if !ended && uint64(r.Last) > h.log.Kept().Base {
				all = append(all, crash{last: r.Last, start: latest, salvage: n})
			}
			latest, ended = 0, true
		case *record.Stop, *record.Restore:
			latest, ended = 0, true
		}
		return nil
	})
	if h.ending().Crashed {
		all = append(all, crash{last: record.Number(h.log.End().Record), start: latest})
	}
	return all, err
}

func (l *listing) chooseCrash(ctx context.Context, crashes []crash, at When) (crash, error) {
	if len(crashes) == 0 {
		if kept := l.log.Kept(); kept.Base > 0 {
			return crash{}, fmt.Errorf("a crash %w in what is kept: %s", ErrNotFound, retentionNote(kept, l.clock))
		}
		return crash{}, fmt.Errorf("a crash %w in this log, as every run has stopped cleanly or is still running; spoor state --at shows any other moment", ErrNotFound)
	}
	if at.IsZero() {
		return crashes[len(crashes)-1], nil
	}
	n, err := l.history.recordAt(ctx, at)
	if err != nil {
		return crash{}, err
	}
	for _, c := range slices.Backward(crashes) {
		if uint64(c.last) <= n {
			return c, nil
		}
	}
	return crash{}, fmt.Errorf("a crash at or before %s %w; the earliest is at record %d", at, ErrNotFound, crashes[0].last)
}

// eventOf returns the event of a record that names no message.
func (l *listing) eventOf(n record.Number) Event {
	r := l.seek(n)
	if l.err != nil {
		return Event{}
	}
	e := l.describe(r)
	e.Record, e.Time = uint64(n), l.clock.Wall(l.time)
	return e
}

// unackedIn returns the consumers that have Unacked messages, and counts by queue the Unacked messages that a restart drops.
func (ns *nameResolver) unackedIn(state *index.State) (holders []Holder, transient map[record.Number]uint64) {
	holders, transient = []Holder{}, map[record.Number]uint64{}
	wall := wallIn(state)
	for _, d := range index.DefinitionsOf[*record.ChannelOpen](state) {
		found := map[[2]record.Number]int{}
		for e := range state.Unacked(d.Number, 0) {
			i, ok := found[[2]record.Number{e.Queue, e.Consumer}]
			if !ok {
				i, found[[2]record.Number{e.Queue, e.Consumer}] = len(holders), len(holders)
				q := ns.subject(e.Queue)
				holders = append(holders, Holder{VHost: q.vhost, Queue: q.queue, Client: ns.recipient(e.Channel, e.Consumer).client})
			}
			if holders[i].Unacked++; holders[i].Unacked <= unackedExamples {
				holders[i].Oldest = append(holders[i].Oldest, ns.message(stateUnacked, &e, wall))
			}
			if e.Transient {
				transient[e.Queue]++
			}
		}
	}
	return holders, transient
}

// readAftermath sums up the rest of the recovery's command.
func (l *listing) readAftermath(ctx context.Context, a *Aftermath, transient map[record.Number]uint64) error {
	// A bitmap takes a few bits for each position in a backlog, where a map would take tens of bytes.
	requeued := map[record.Number]*roaring64.Bitmap{}
	effects := map[record.Number]*Effect{}
	on := func(n record.Number) *Effect {
		if effects[n] == nil {
			s := l.subject(n)
			requeued[n] = roaring64.New()
			effects[n] = &Effect{VHost: s.vhost, Queue: s.queue, Exchange: s.exchange}
		}
		return effects[n]
	}
	err := l.log.Scan(ctx, a.Record, func(stored wal.Record) error {
		r, err := record.Decode(stored.Body)
		switch r := r.(type) {
		case *record.ConnectionClose:
			a.Connections++
		case *record.Requeue:
			for _, it := range r.Items {
				on(it.Queue).Requeued++
				requeued[it.Queue].Add(uint64(it.Position))
			}
		case *record.Remove:
			for _, it := range r.Items {
				if !r.DeadLetter {
					on(it.Queue).Dropped++
				}
				if !r.DeadLetter && requeued[it.Queue].Contains(uint64(it.Position)) {
					on(it.Queue).Requeued--
				}
			}
		case *record.DropTransient:
			on(r.Queue).Dropped += r.Messages
			on(r.Queue).Requeued -= min(transient[r.Queue], on(r.Queue).Requeued)
		case *record.QueueDelete:
			on(r.Of).Requeued, on(r.Of).Dropped, on(r.Of).Deleted = 0, on(r.Of).Dropped+r.Messages, true
		case *record.ExchangeDelete:
			on(r.Of).Dropped, on(r.Of).Deleted = r.Messages, true
		}
		if a.LastRecord = stored.Number; err == nil && stored.EndsCommand {
			return errStopScan
		}
		return err
	})
	a.Effects = []Effect{}
	for _, n := range slices.Sorted(maps.Keys(effects)) {
		a.Effects = append(a.Effects, *effects[n])
	}
	return ignoreStopScan(err)
}

func (h *History) eventsBefore(ctx context.Context, last record.Number) ([]Event, error) {
	events := []Event{}
	// Read twice as many records as events are wanted, since some records have no event.
	first := max(uint64(last)-min(uint64(last), 2*lastEvents), h.log.Kept().Base) + 1
	if first > uint64(last) {
		return events, nil
	}
	err := h.Events(ctx, Filter{Since: When{Record: first}, Until: When{Record: uint64(last)}}, func(e Event) error {
		events = append(events[max(0, len(events)+1-lastEvents):], e)
		return nil
	})
	return events, err
}
