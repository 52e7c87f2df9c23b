package replay

import "github.com/spoormq/spoor/internal/record"

// This file is the only place that maps records to event types. It never reads the log.

// These reasons appear in events, but no record stores them.
const (
	reasonDuplicate = "duplicate"
	reasonCycle     = "cycle"
	reasonTransient = "transient"
	reasonRepaired  = "repaired"
)

// CountEvents calls add with the type and number of the events that r produces. The metrics call it under the
// broker's lock for every record, so it must not allocate. It is not a promised API.
func CountEvents(r record.Record, add func(t Type, n int)) {
	if t, n := eventsOf(r); n > 0 {
		add(t, n)
	}
	// The frequent types have cases of their own, for speed.
	switch r := r.(type) {
	case *record.Confirm, *record.Ack:
	case *record.Publish:
		countOutcomes(&r.Route, add)
	case *record.Deliver:
		auto := 0
		for i := range r.Items {
			if r.Items[i].AutoAck {
				auto++
			}
		}
		if auto > 0 {
			add(Ack, auto)
		}
	default:
		if route := record.RefsOf(r).Route; route != nil {
			countOutcomes(route, add)
		} else if removal, _ := bulkRemovalOf(r); removal.count > 0 {
			add(removal.eventType, int(removal.count))
		}
	}
}

func countOutcomes(route *record.Route, add func(Type, int)) {
	for i := range route.Targets {
		if t, _ := outcomeEvent(route.Targets[i].Outcome); t != "" {
			add(t, 1)
		}
	}
	for i := range route.Exchanges {
		if t, _ := outcomeEvent(route.Exchanges[i].Outcome); t != "" {
			add(t, 1)
		}
	}
}

// eventsOf returns the type of a record's own events, and their number: one for each message that it lists, or else
// one. A routing outcome, an auto-ack and a bulk removal produce further events.
func eventsOf(r record.Record) (t Type, n int) {
	switch r := r.(type) {
	case *record.Publish:
		return Publish, 1
	case *record.DeadLetter:
		return DeadLetter, 1
	case *record.Release:
		return Release, 1
	case *record.Return:
		return Return, 1
	case *record.Confirm:
		return Confirm, len(r.Messages)
	case *record.Deliver:
		return Deliver, len(r.Items)
	case *record.Ack:
		return Ack, len(r.Items)
	case *record.Abandon:
		return Abandon, len(r.Items)
	case *record.Requeue:
		return Requeue, len(r.Items)
	case *record.Retry:
		return Retry, len(r.Items)
	case *record.Park:
		return Park, len(r.Items)
	case *record.Unpark:
		return Unpark, len(r.Items)
	case *record.Nack:
		return choose(r.Reject, Reject, Nack), len(r.Items)
	case *record.Remove:
		if r.Reason == record.Expired {
			return Expire, len(r.Items)
		}
		// A pending dead letter is reported by the DeadLetter or Park record that follows.
		return Drop, choose(r.DeadLetter, 0, len(r.Items))
	case *record.Discard:
		return Drop, choose(r.Overlays, 0, len(r.Items))
	case *record.ReplayAdvance:
		return choose(r.Skipped == 0, ReplaySend, ReplaySkip), len(r.Items)
	case *record.EraseSelect:
		if r.Overlays || r.Searches {
			return choose(r.Overlays, EraseOverlays, EraseSearches), 1
		}
		return Erase, len(r.Records)
	case *record.Read, *record.Search:
		return Read, 1
	case *record.ChannelMode:
		return choose(r.Transactions, TxSelect, ConfirmSelect), 1
	case *record.Transaction:
		return choose(r.Committed, Commit, Rollback), 1
	case *record.UserSet:
		return choose(r.Replaces == 0, UserAdd, UserChange), 1
	case *record.QueueDeclare:
		return QueueDeclare, 1
	case *record.Purge:
		return QueuePurge, 1
	case *record.QueueDelete:
		return QueueDelete, 1
	case *record.DropTransient:
		return DropTransient, 1
	case *record.ExchangeDeclare:
		return ExchangeDeclare, 1
	case *record.ExchangeDelete:
		return ExchangeDelete, 1
	case *record.Bind:
		return Bind, 1
	case *record.Unbind:
		return Unbind, 1
	case *record.DeletionStart:
		return DeletionStart, 1
	case *record.DeletionEnd:
		return DeletionEnd, 1
	case *record.ConnectionOpen:
		return ConnectionOpen, 1
	case *record.ConnectionClose:
		return ConnectionClose, 1
	case *record.ChannelOpen:
		return ChannelOpen, 1
	case *record.ChannelClose:
		return ChannelClose, 1
	case *record.Qos:
		return Qos, 1
	case *record.Consume:
		return Consume, 1
	case *record.Cancel:
		return Cancel, 1
	case *record.VHostAdd:
		return VHostAdd, 1
	case *record.VHostDelete:
		return VHostDelete, 1
	case *record.UserDelete:
		return UserDelete, 1
	case *record.Grant:
		return Grant, 1
	case *record.Revoke:
		return Revoke, 1
	case *record.LoginFailures:
		return LoginFailures, 1
	case *record.Parameter:
		return ParameterSet, 1
	case *record.ParameterClear:
		return ParameterClear, 1
	case *record.Start:
		return Start, 1
	case *record.Stop:
		return Stop, 1
	case *record.Recovery:
		return Recovery, 1
	case *record.Restore:
		return Restore, 1
	case *record.Salvage:
		return Salvage, 1
	case *record.Lost:
		return Lost, 1
	case *record.ReplayStart:
		return ReplayStart, 1
	case *record.ReplaySelect:
		return ReplaySelect, 1
	case *record.ReplayEnd:
		return ReplayEnd, 1
	case *record.Snapshot:
		return Snapshot, 1
	case *record.Shorten:
		return Shorten, 1
	case *record.Hold:
		return Hold, 1
	case *record.HoldRelease:
		return HoldRelease, 1
	case *record.EraseStart:
		return EraseStart, 1
	case *record.EraseEnd:
		return EraseEnd, 1
	case *record.Members:
		return Members, 1
	case *record.Format:
		return Format, 1
	case *record.Retention:
		return Retention, 1
	case *record.Clock:
		return Clock, 1
	}
	return "", 0
}

// outcomeEvent returns the event that a routing outcome produces, if any.
func outcomeEvent(outcome record.Outcome) (t Type, reason string) {
	switch outcome {
	case record.Duplicate:
		return Drop, reasonDuplicate
	case record.Refused:
		return Drop, record.MaxLength.String()
	case record.Cycle:
		return Drop, reasonCycle
	case record.Delayed:
		return Delay, ""
	}
	return "", ""
}

// A bulkRemoval is a record that removes messages from a queue or an exchange, and counts them instead of listing them.
type bulkRemoval struct {
	from  record.Number
	count uint64
	// eventType and reason are those of each removed message's event.
	eventType Type
	reason    string
}

func bulkRemovalOf(r record.Record) (bulkRemoval, bool) {
	switch r := r.(type) {
	case *record.Purge:
		return bulkRemoval{r.Queue, r.Messages, Purge, ""}, true
	case *record.DropTransient:
		return bulkRemoval{r.Queue, r.Messages, Drop, reasonTransient}, true
	case *record.QueueDelete:
		return bulkRemoval{r.Of, r.Messages, Drop, record.QueueDeleted.String()}, true
	case *record.ExchangeDelete:
		return bulkRemoval{r.Of, r.Messages, Drop, record.ExchangeDeleted.String()}, true
	}
	return bulkRemoval{}, false
}
