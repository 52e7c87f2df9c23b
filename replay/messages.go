package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/throttle"
)

// messageStates are the values of Message.State.
var messageStates = []string{stateUnacked, stateReady, stateWaiting, stateDying, stateParked}

// Messages visits the messages of the one queue in scope:
// the Unacked ones, the Ready ones in delivery order, and then those that wait
// to retry or to be dead-lettered, or are parked. An error from visit ends it, and is returned.
func (h *History) Messages(ctx context.Context, scope Scope, visit func(Message) error) error {
	return h.MatchingMessages(ctx, scope, Filter{}, visit)
}

// MatchingMessages is [History.Messages] for the messages that match a filter, as in [History.Failures]. The scope says which queue
// that is, and not the filter.
func (h *History) MatchingMessages(ctx context.Context, scope Scope, f Filter, visit func(Message) error) error {
	if scope.Queue == "" {
		return errors.New("name the queue whose messages to list")
	}
	after, err := parseEntryCursor(scope.After)
	if err := cmp.Or(err, scope.validateMessages()); err != nil {
		return err
	}
	f.VHost, f.Queue, f.CheckNames = scope.VHost, scope.Queue, false
	return ignoreStopScan(h.withHeld(ctx, nil, scope.At, f, func(l *heldLister) error {
		q, err := scope.queue(l.state)
		if err != nil {
			return err
		}
		c, all, wall, left := containerOf(q), partsOf(l.state, q), wallIn(l.state), scope.Limit
		c.parts = l.selectParts(&scope, q, all, after)
		return l.list(c, func(it *heldItem) error {
			m := l.heldMessage(&it.Held, wall)
			if scope.Limit > 0 {
				m.Cursor = cursorOf(slices.IndexFunc(all, func(p part) bool { return p.state == it.State }), it.State, &it.Entry).String()
			}
			if err := cmp.Or(l.err, throttle.Yield(ctx)); err != nil {
				return err
			}
			left--
			return cmp.Or(visit(m), choose(left == 0, errStopScan, nil))
		})
	}))
}

func (ns *nameResolver) heldMessage(h *Held, wall func(record.Time) time.Time) Message {
	m := ns.message(h.State, &h.Entry, wall)
	if m.Cause, m.Source = h.Cause, h.Source; m.Cause != "" && causeIn(h.State) == "" && h.State != stateDying {
		m.FailedAt = h.Time
	}
	return m
}

// describeCopy returns one entry of a queue or an exchange as [History.Messages] would, with its cause.
func (l *listing) describeCopy(owner record.Number, state string, e *index.Entry, wall func(record.Time) time.Time) Message {
	lister := heldLister{listing: l, current: container{queue: l.subject(owner).queue}}
	one := []heldItem{{Held: Held{Entry: *e, Owner: owner, State: state}}}
	lister.readRun(&heldBatch{reader: newFailureReader(l.nameResolver)}, one)
	return l.heldMessage(&one[0].Held, wall)
}

func (scope *Scope) validateMessages() error {
	if scope.State != "" && !slices.Contains(messageStates, scope.State) {
		return fmt.Errorf("there is no state %.40q; the states are %s", scope.State, strings.Join(messageStates, ", "))
	}
	if scope.selectsHolder() && !allows(scope.State, stateUnacked) {
		return fmt.Errorf("a consumer or a connection has only unacked messages, and no %s ones; leave out the state", scope.State)
	}
	return nil
}

func (scope *Scope) selectsHolder() bool { return scope.Consumer != "" || scope.Connection != 0 }

// selectParts returns the entries in scope that come after a cursor. all are the queue's parts.
func (l *heldLister) selectParts(scope *Scope, q *index.Queue, all []part, after entryCursor) (parts []part) {
	// The other parts are short, or are not in the order of positions.
	seek := map[string]func(record.Position) iter.Seq[index.Entry]{stateReady: q.Ready, stateParked: q.Parked, stateDamaged: q.Damaged}
	for i, p := range all {
		if uint64(i) < after[0] || !allows(scope.State, choose(p.state == stateDamaged, stateParked, p.state)) || scope.selectsHolder() && p.state != stateUnacked {
			continue
		}
		entries := p.entries
		if from := seek[p.state]; from != nil && uint64(i) == after[0] {
			entries = from(record.Position(after[2]))
		}
		parts = append(parts, part{p.state, func(yield func(index.Entry) bool) {
			for e := range entries {
				if at := cursorOf(i, p.state, &e); slices.Compare(at[:], after[:]) > 0 && l.isHeldBy(scope, &e) {
					if !yield(e) {
						return
					}
				} else if l.err = cmp.Or(l.err, throttle.Yield(l.ctx)); l.err != nil {
					return
				}
			}
		}})
	}
	return parts
}

func (l *heldLister) isHeldBy(scope *Scope, e *index.Entry) bool {
	if !scope.selectsHolder() {
		return true
	}
	client := &l.recipient(e.Channel, e.Consumer).client
	return allows(scope.Consumer, client.Consumer) && (scope.Connection == 0 || scope.Connection == client.Connection)
}

// An entryCursor is a place in the list of a queue's messages: the index of a part, and a key in that part. It stays valid when its
// entry has left the queue. The zero cursor is before all entries.
type entryCursor [3]uint64

func cursorOf(part int, state string, e *index.Entry) entryCursor {
	switch state {
	case stateUnacked:
		return entryCursor{uint64(part), uint64(e.Channel), uint64(e.Tag)}
	case stateWaiting:
		return entryCursor{uint64(part), uint64(e.Due), uint64(e.Position)}
	case stateDying:
		return entryCursor{uint64(part), uint64(e.DeadLetteredBy), uint64(e.Position)}
	}
	return entryCursor{uint64(part), 0, uint64(e.Position)}
}

const cursorLayout = "%x-%x-%x"

func (c entryCursor) String() string { return fmt.Sprintf(cursorLayout, c[0], c[1], c[2]) }

func parseEntryCursor(text string) (c entryCursor, err error) {
	if text == "" {
		return c, nil
	}
	if _, err := fmt.Sscanf(text, cursorLayout, &c[0], &c[1], &c[2]); err != nil || c.String() != text {
		return c, fmt.Errorf("%.60q is not a cursor; take that of a listed message", text)
	}
	return c, nil
}
