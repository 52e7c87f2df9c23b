package republish

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"golang.org/x/sync/semaphore"

	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/logdir"
)

// cachedOutcomes is for how many jobs a Runner remembers how far it has followed the copies.
const cachedOutcomes = 64

// Outcomes say what has become of a job's copies in the queues that it sent them to. Each copy counts once: if it went to several
// queues, in the first of Died, Queued, Acked and Removed that holds for any of them.
type Outcomes struct {
	Acked uint64 `json:"acked"`
	// Died counts those that were dead-lettered, parked or dropped, and have not come back since.
	Died uint64 `json:"died"`
	// Queued counts those that are Ready, Unacked, waiting to retry or delayed.
	Queued uint64 `json:"queued"`
	// Removed counts those that were purged, discarded, moved by a replay, or deleted with their queue.
	Removed uint64 `json:"removed"`
}

// AddOutcomes sets a job's Outcomes. It reads the log from where the last call for that job stopped.
func (r *Runner) AddOutcomes(ctx context.Context, j *Job) error {
	t := newOutcomeTracker(record.Number(j.Job))
	if earlier, ok, _ := r.outcomes.PeekOrAdd(t.job, t); ok {
		t = earlier
	}
	if err := t.lock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.lock.Release(1)
	end, err := throttle.Begin(ctx)
	if err != nil {
		return err
	}
	defer end()
	return t.addTo(ctx, j, r.engine.Log(), r.lookups)
}

// AddOutcomesIn is [Runner.AddOutcomes] for a stopped broker's log.
func AddOutcomesIn(ctx context.Context, j *Job, log *wal.Reader, lookups *lookup.Index) error {
	return newOutcomeTracker(record.Number(j.Job)).addTo(ctx, j, log, lookups)
}

// An outcomeTracker follows one job's copies through the log. It needs a few bits for each copy and queue.
type outcomeTracker struct {
	lock *semaphore.Weighted
	job  record.Number
	// next is the first record that has not been read.
	next record.Number
	// unknown means that the copies went to another broker, or that records about them are gone.
	unknown, ended bool
	// grew means that there is a new queue to watch.
	grew bool

	all, acked roaring64.Bitmap
	// places are the queues that the job sent copies to, and the exchanges that delay them.
	places map[record.Number]*place
}

// A place has a job's copies in one queue or exchange. A purge names no message, so it keeps what decides which ones that removes.
type place struct {
	queued, died roaring64.Bitmap
	// Of the queued ones, unacked survive a purge, and transient do not survive a restart.
	unacked, transient roaring64.Bitmap
}

func newOutcomeTracker(job record.Number) *outcomeTracker {
	return &outcomeTracker{lock: semaphore.NewWeighted(1), job: job, next: job, places: map[record.Number]*place{}}
}

func (t *outcomeTracker) addTo(ctx context.Context, j *Job, log *wal.Reader, lookups *lookup.Index) error {
	if err := t.catchUp(ctx, log, lookups); err != nil || t.unknown {
		return err
	}
	queued, died := t.union()
	queued.AndNot(died)
	o := Outcomes{Died: died.GetCardinality(), Queued: queued.GetCardinality()}
	o.Acked = t.acked.GetCardinality() - t.acked.AndCardinality(roaring64.Or(queued, died))
	o.Removed = t.all.GetCardinality() - o.Acked - o.Died - o.Queued
	j.Outcomes = &o
	return nil
}

func (t *outcomeTracker) union() (queued, died *roaring64.Bitmap) {
	queued, died = roaring64.New(), roaring64.New()
	for _, p := range t.places {
		queued.Or(&p.queued)
		died.Or(&p.died)
	}
	return queued, died
}

// catchUp reads every record while the job runs or has many copies whose outcomes can still change. After that it looks those up.
func (t *outcomeTracker) catchUp(ctx context.Context, log *wal.Reader, lookups *lookup.Index) (err error) {
	for last := record.Number(log.End().Record); err == nil && !t.unknown && t.next <= last; {
		open := roaring64.Or(t.union())
		switch {
		case t.ended && open.IsEmpty():
			return nil
		case uint64(t.next) <= log.Kept().Base:
			t.unknown = true
		case t.ended && open.GetCardinality() <= maxLookups:
			err = t.lookUp(ctx, lookups, open, last)
		default:
			err = t.scan(ctx, log, last)
		}
		if errors.Is(err, wal.ErrNotKept) {
			t.unknown, err = true, nil
		}
	}
	return err
}

// scan reads up to last, and stops early whenever looking up may have become quicker.
func (t *outcomeTracker) scan(ctx context.Context, log *wal.Reader, last record.Number) error {
	var decoder record.Decoder
	ended, until := t.ended, min(last, t.next+8*progressStep)
	return log.Scan(ctx, uint64(t.next), func(stored wal.Record) error {
		r, err := decoder.DecodeRecord(stored.Number, stored.Body)
		if err != nil {
			return err
		}
		if t.read(record.Number(stored.Number), r); t.next > until || t.ended != ended || t.unknown {
			return logdir.ErrStop
		}
		return throttle.Yield(ctx)
	})
}

func (t *outcomeTracker) lookUp(ctx context.Context, lookups *lookup.Index, open *roaring64.Bitmap, last record.Number) error {
	q := lookup.Query{From: t.next, To: last, Definitions: slices.Collect(maps.Keys(t.places)), Losses: true}
	for n := range roaring64.Values(open) {
		q.Messages = append(q.Messages, record.Number(n))
	}
	t.grew = false
	err := lookups.Scan(ctx, q, func(stored wal.Record, r record.Record) error {
		if t.read(record.Number(stored.Number), r); t.grew {
			return lookup.ErrStop
		}
		return nil
	})
	if err == nil && !t.grew {
		t.next = last + 1
	}
	return err
}

func (t *outcomeTracker) read(n record.Number, r record.Record) {
	t.next = n + 1
	switch r := r.(type) {
	case *record.ReplayStart:
		t.unknown = t.unknown || n == t.job && r.Target == record.ToBroker
	case *record.Lost:
		t.unknown = true
	case *record.ReplayEnd:
		t.ended = t.ended || r.Of == t.job
	case *record.Publish:
		if r.Job == t.job {
			t.all.Add(uint64(n))
			t.arrive(uint64(n), &r.Route)
		}
	case *record.Release:
		if p := t.places[r.Exchange]; p != nil && p.queued.CheckedRemove(uint64(r.Message)) {
			if t.arrive(uint64(r.Message), &r.Route); len(r.Route.Targets)+len(r.Route.Exchanges) == 0 {
				p.died.Add(uint64(r.Message))
			}
		} else {
			t.comeBack(uint64(r.Message), &r.Route)
		}
	case *record.DeadLetter:
		t.comeBack(uint64(r.Message), &r.Route)
	case *record.Deliver:
		t.each(r.Items, func(p *place, m uint64, it *record.Item) {
			if it.AutoAck {
				t.ack(p, m)
			} else if !it.Stream {
				p.unacked.Add(m)
			}
		})
	case *record.Ack:
		t.each(r.Items, func(p *place, m uint64, _ *record.Item) { t.ack(p, m) })
	case *record.Requeue:
		t.each(r.Items, func(p *place, m uint64, _ *record.Item) { p.unacked.Remove(m) })
	case *record.Park:
		t.each(r.Items, func(p *place, m uint64, _ *record.Item) { p.leave(m, true) })
	case *record.Unpark:
		t.each(r.Items, func(p *place, m uint64, _ *record.Item) { p.enter(m) })
	case *record.Remove:
		t.each(r.Items, func(p *place, m uint64, _ *record.Item) {
			p.leave(m, r.Reason != record.Replayed && r.Reason != record.QueueDeleted)
		})
	case *record.Discard:
		t.each(r.Items, func(p *place, m uint64, _ *record.Item) {
			if !r.Overlays {
				p.leave(m, r.Reason != record.Requested)
			}
		})
	case *record.Purge:
		t.places[r.Queue].purge()
	case *record.QueueDelete:
		t.places[r.Of].purge()
	case *record.ExchangeDelete:
		t.places[r.Of].purge()
	case *record.DropTransient:
		if p := t.places[r.Queue]; p != nil {
			dropped := roaring64.AndNot(roaring64.And(&p.queued, &p.transient), &p.unacked)
			p.queued.AndNot(dropped)
			p.died.Or(dropped)
		}
	}
}

func (t *outcomeTracker) place(n record.Number) *place {
	if t.places[n] == nil {
		t.places[n], t.grew = &place{}, true
	}
	return t.places[n]
}

func (t *outcomeTracker) arrive(m uint64, route *record.Route) {
	for _, to := range route.Targets {
		p := t.place(to.Queue)
		if to.Outcome != record.Accepted {
			p.died.Add(m)
			continue
		}
		if p.enter(m); to.Transient {
			p.transient.Add(m)
		}
	}
	for _, x := range route.Exchanges {
		if x.Outcome == record.Delayed {
			t.place(x.Exchange).enter(m)
		}
	}
}

// comeBack follows a dead letter only into a queue where it has died, as through a retry queue. An ack in a dead-letter queue is no
// success.
func (t *outcomeTracker) comeBack(m uint64, route *record.Route) {
	for _, to := range route.Targets {
		if p := t.places[to.Queue]; p != nil && to.Outcome == record.Accepted && p.died.Contains(m) {
			p.enter(m)
		}
	}
}

// each visits the items that are about a copy which is in one of the places, or has died there and may be parked.
func (t *outcomeTracker) each(items record.Items, visit func(*place, uint64, *record.Item)) {
	for i := range items {
		m := uint64(items[i].Message)
		if p := t.places[items[i].Queue]; p != nil && (p.queued.Contains(m) || p.died.Contains(m)) {
			visit(p, m, &items[i])
		}
	}
}

func (t *outcomeTracker) ack(p *place, m uint64) {
	p.leave(m, false)
	t.acked.Add(m)
}

func (p *place) enter(m uint64) {
	p.queued.Add(m)
	p.died.Remove(m)
}

// leave leaves a parked copy among the died, however it goes.
func (p *place) leave(m uint64, died bool) {
	p.queued.Remove(m)
	p.unacked.Remove(m)
	if died {
		p.died.Add(m)
	}
}

// purge does nothing if p is nil.
func (p *place) purge() {
	if p != nil {
		p.queued.And(&p.unacked)
	}
}
