package whynot

import (
	"context"
	"fmt"
	"slices"

	"github.com/spoormq/spoor/replay"
)

// A journey is what the log recorded of one message's routings.
type journey struct {
	Answer
	first    replay.Event
	routings []*routing
	// latest is the last routing, even if it repeats an earlier one.
	latest *routing
	// delayedBy has the routing that brought it to each exchange that has delayed it.
	delayedBy map[string]*routing
	// noSuchQueue means that history has no queue of the name, and queueExisted that it has.
	noSuchQueue, queueExisted bool
}

// A routing is a publish, a release or a dead-letter event.
type routing struct {
	replay.Event
	// overlay is the dead-letter record whose payload has its keys, or 0.
	overlay uint64
	// stops are the events of the exchanges that delayed it, or dropped it as a duplicate.
	stops []replay.Event
	// arrived means that it came to the queue, whether or not that took it. released means that it went on after a delay.
	arrived, released bool
}

func readJourneys(ctx context.Context, h *replay.History, q *Query) (journeys []*journey, err error) {
	byMessage := map[uint64]*journey{}
	_, err = h.Trace(ctx, q.Selector, func(e replay.Event) error {
		if q.Visible != nil && !q.Visible(e.VHost, e.Message) {
			return nil
		}
		if original := byMessage[e.CopyOf]; original != nil && e.Type == replay.Publish && slices.Contains(e.Queues, q.Queue) {
			original.find(CopyReached, momentOf(&e), "Its copy #%d, from the replay %q, did reach the queue.", e.Message, e.Name)
		}
		j := byMessage[e.Message]
		if j == nil && (q.Message == 0 || q.Message == e.Message) {
			if len(journeys) == maxMessages {
				return fmt.Errorf("more than %d messages have that id; list them with spoor log, and name one by its number", maxMessages)
			}
			j = &journey{first: e, delayedBy: map[string]*routing{}}
			j.Answer = Answer{Message: e.Message, MessageID: e.MessageID, VHost: e.VHost, Queue: q.Queue, Routings: []Routing{}}
			byMessage[e.Message], journeys = j, append(journeys, j)
		}
		if j != nil {
			j.read(&e)
		}
		return nil
	})
	if err == nil && len(journeys) == 0 {
		err = fmt.Errorf("%s %w", q.Selector, replay.ErrNotFound)
	}
	return journeys, err
}

// find adds a finding, unless it has the same one or enough of its kind.
func (j *journey) find(v Verdict, c Change, format string, args ...any) {
	text, same := fmt.Sprintf(format, args...), 0
	for _, f := range j.Findings {
		if f.Text == text {
			return
		} else if f.Verdict == v {
			same++
		}
	}
	if same < maxRoutings {
		j.Findings = append(j.Findings, Finding{v, text, c})
	}
}

func (j *journey) has(v Verdict) bool {
	return slices.ContainsFunc(j.Findings, func(f Finding) bool { return f.Verdict == v })
}

func (j *journey) read(e *replay.Event) {
	at, ofRouting := momentOf(e), j.latest != nil && j.latest.Record == e.Record
	j.queueExisted = j.queueExisted || e.Queue == j.Queue || slices.Contains(e.Queues, j.Queue)
	switch {
	case e.Type == replay.Publish, e.Type == replay.Release, e.Type == replay.DeadLetter:
		j.readRouting(e)
	case e.Type == replay.Deliver && e.Queue == j.Queue && !j.has(Reached):
		j.find(Reached, at, "It did reach the queue, and was delivered from there.")
	case e.Type != replay.Drop && e.Type != replay.Delay && e.Type != replay.Expire:
	case ofRouting && e.Queue == "":
		if j.latest.stops = append(j.latest.stops, *e); e.Type == replay.Delay {
			j.delayedBy[e.Exchange] = j.latest
		}
	case ofRouting && e.Queue == j.Queue:
		j.latest.arrived = true
		switch e.Reason {
		case "duplicate":
			j.find(Duplicate, at, "It was routed to the queue, which dropped it as a duplicate of an earlier message.")
		case "cycle":
			j.find(Cycle, at, "It was routed to the queue, but dropped: it had been dead-lettered from there, and no consumer has rejected it since.")
		default:
			j.find(Refused, at, "It was routed to the queue, which was full and refused it.")
		}
	case e.Queue == "":
		j.find(Delayed, at, "It was dropped while exchange %q delayed it (%s).", e.Exchange, e.Reason)
	case !ofRouting && e.Queue != j.Queue && slices.Contains([]string{"rejected", "expired", "maxlen", "delivery_limit"}, e.Reason):
		j.find(Dropped, at, "It left queue %q (%s) and was not dead-lettered, as that queue had no dead-letter exchange.", e.Queue, e.Reason)
	}
}

func (j *journey) readRouting(e *replay.Event) {
	r := &routing{Event: *e, arrived: slices.Contains(e.Queues, j.Queue)}
	switch before := j.delayedBy[e.Exchange]; {
	case e.Type == replay.DeadLetter:
		r.overlay = e.Record
	case e.Type == replay.Release && before != nil:
		r.overlay, r.RoutingKey, before.released = before.overlay, before.RoutingKey, true
	}
	switch {
	case e.RolledBack:
		j.find(RolledBack, momentOf(e), "It was published in a transaction that was not committed, so it was never routed.")
	case r.arrived && !j.has(Reached):
		j.find(Reached, momentOf(e), "It did reach the queue, %s.", r.occasion())
	case e.Type == replay.DeadLetter && e.Queue == j.Queue && e.Reason == "maxlen" && !j.has(Reached):
		j.find(Refused, momentOf(e), "It was routed to the queue, which was full, refused it and dead-lettered it.")
	}
	j.latest = r
	// A retry loop repeats the same routings.
	repeats := slices.ContainsFunc(j.routings, func(o *routing) bool {
		return o.Type == r.Type && o.Queue == r.Queue && o.Exchange == r.Exchange && o.RoutingKey == r.RoutingKey && slices.Equal(o.Queues, r.Queues)
	})
	if !repeats && len(j.routings) == maxRoutings {
		j.routings = j.routings[:maxRoutings-1]
	}
	if !repeats {
		j.routings = append(j.routings, r)
	}
}

func (r *routing) occasion() string {
	switch r.Type {
	case replay.DeadLetter:
		return fmt.Sprintf("when it was dead-lettered from %q", r.Queue)
	case replay.Release:
		return "when its delay ended"
	}
	return "when it was published"
}
