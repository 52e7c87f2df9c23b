package sim

import (
	"maps"
	"slices"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/record"
)

// In some lifetimes a step has a tiny budget. Closing, requeueing, deleting, starting and stopping then take several steps,
// between which other clients act and crashes happen.

const slicedCrashes = "crashes within sliced work"

// wholeSteps is a budget that nothing in a simulation uses up.
const wholeSteps = 1 << 20

func (w *world) chooseStepBudget() int {
	if w.lockstep || w.script != nil || w.clusterScript != nil || w.plant != nothingPlanted {
		return 0
	}
	return pick(w.tuning, 0, 0, 0, 1, 4, 12)
}

// submit passes a client's commands to the broker, and leaves the last command's further slices for later. After each step
// it calls handled with the number taken.
func (c *connection) submit(commands []command.Command, handled func(int)) {
	w, all := c.world, len(commands)
	for len(commands) > 0 && w.serving() {
		check(w.node.Step(func(b *broker.Broker) {
			if c.peer.Busy() != nil {
				b.RunTimers()
			} else {
				commands = b.Handle(c.peer, commands)
			}
		}))
		handled(all - len(commands))
		w.quiesce()
	}
}

// unfinished is the sliced work that the log has begun and not ended.
type unfinished struct {
	// closing has the channels that have requeued some messages because they are closing.
	closing map[record.Number]bool
	// deleting has the queues and exchanges that have lost something to their deletion.
	deleting map[record.Number]bool
	// inherited has the members of both that were unfinished at a start, until the first client connects.
	inherited []record.Number
}

func (j *checker) readSlices(r record.Record) {
	switch r := r.(type) {
	case *record.Recovery:
		if len(j.closing)+len(j.deleting) > 0 {
			j.totals[slicedCrashes]++
		}
	case *record.Start:
		j.inherited = slices.AppendSeq(slices.Collect(maps.Keys(j.closing)), maps.Keys(j.deleting))
	case *record.ConnectionOpen:
		for _, n := range j.inherited {
			j.require(!j.closing[n] && !j.deleting[n], 4, "a start has left the end of record %d half done", n)
		}
		j.inherited = nil
	case *record.Requeue:
		if slices.Contains([]record.Reason{record.ChannelClosed, record.ChannelFailed, record.ConnectionClosed, record.ConnectionLost, record.AckTimeout, record.Crash, record.Shutdown, record.Requested}, r.Reason) {
			j.closing[r.Items[0].Channel] = true
		}
	case *record.ChannelClose:
		delete(j.closing, r.Of)
	case *record.DeletionStart:
		j.deleting[r.Of], j.routingChanged = true, j.record
		j.totals["deletions in slices"]++
		if q := j.queues[r.Of]; q != nil {
			q.deleted = true
		}
	case *record.Unbind:
		if b := j.bindings[r.Of]; r.Reason == record.QueueDeleted {
			j.deleting[b.Destination] = true
		} else if r.Reason == record.ExchangeDeleted && !j.deleting[b.Destination] && j.exchanges[b.Destination] == nil {
			j.deleting[b.Source] = true
		}
	case *record.QueueDelete:
		delete(j.deleting, r.Of)
	case *record.ExchangeDelete:
		delete(j.deleting, r.Of)
	}
}

// checkNoOvertaking requires that closing channels have requeued all their messages from q.
func (l *model) checkNoOvertaking(q *queue, next *entry) {
	for _, e := range q.entries {
		l.require(e.status != unacked || !l.closing[e.holder], 3, "%s delivers %v while %v is on its way back", q.name, next.message, e.message)
	}
}
