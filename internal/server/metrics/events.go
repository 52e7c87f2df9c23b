package metrics

import (
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

// count adds the events that package replay reads a record as. It runs under
// the broker's lock, so unlike replay it looks nothing up.
func (m *Metrics) count(r record.Record) {
	switch r := r.(type) {
	case *record.Publish:
		m.countRoute(replay.Publish, &r.Route)
		m.routed.Add(uint64(len(r.Route.Targets)))
	case *record.DeadLetter:
		m.countRoute(replay.DeadLetter, &r.Route)
	case *record.Release:
		m.countRoute(replay.Release, &r.Route)
	case *record.Confirm:
		m.add(replay.Confirm, len(r.Messages))
	case *record.Deliver:
		auto := 0
		for i := range r.Items {
			if r.Items[i].AutoAck {
				auto++
			}
		}
		m.add(replay.Deliver, len(r.Items))
		m.add(replay.Ack, auto)
	case *record.Ack:
		m.add(replay.Ack, len(r.Items))
	case *record.Abandon:
		m.add(replay.Abandon, len(r.Items))
	case *record.ReplayPass:
		m.add(either(r.Skipped == 0, replay.ReplaySend, replay.ReplaySkip), len(r.Items))
	case *record.EraseSelect:
		if r.Overlays || r.Searches {
			m.add(either(r.Overlays, replay.EraseOverlays, replay.EraseSearches), 1)
		} else {
			m.add(replay.Erase, len(r.Records))
		}
	case *record.Nack:
		m.add(either(r.Reject, replay.Reject, replay.Nack), len(r.Items))
	case *record.Requeue:
		m.add(replay.Requeue, len(r.Items))
	case *record.Retry:
		m.add(replay.Retry, len(r.Items))
	case *record.Park:
		m.add(replay.Park, len(r.Items))
	case *record.Unpark:
		m.add(replay.Unpark, len(r.Items))
	case *record.Remove:
		if r.Reason == record.Expired {
			m.add(replay.Expire, len(r.Items))
		} else if !r.Dying {
			m.add(replay.Drop, len(r.Items))
		}
	case *record.Discard:
		if !r.Overlays {
			m.add(replay.Drop, len(r.Items))
		}
	case *record.Purge:
		m.countWatermark(replay.QueuePurge, replay.Purge, r.Messages)
	case *record.DropTransient:
		m.countWatermark(replay.DropTransient, replay.Drop, r.Messages)
	case *record.QueueDelete:
		m.countWatermark(replay.QueueDelete, replay.Drop, r.Messages)
	case *record.ExchangeDelete:
		m.countWatermark(replay.ExchangeDelete, replay.Drop, r.Messages)
	default:
		m.add(typeOf(r), 1)
	}
}

func (m *Metrics) add(t replay.Type, n int) {
	if counter := m.events[t]; counter != nil && n > 0 {
		counter.Add(uint64(n))
	}
}

func (m *Metrics) countWatermark(own, each replay.Type, messages uint64) {
	m.add(own, 1)
	m.add(each, int(messages))
}

func (m *Metrics) countRoute(t replay.Type, route *record.Route) {
	m.add(t, 1)
	for i := range route.Targets {
		m.countOutcome(route.Targets[i].Outcome)
	}
	for i := range route.Stops {
		m.countOutcome(route.Stops[i].Outcome)
	}
}

func (m *Metrics) countOutcome(outcome record.Outcome) {
	switch outcome {
	case record.Duplicate, record.Refused, record.Cycle:
		m.add(replay.Drop, 1)
	case record.Delayed:
		m.add(replay.Delay, 1)
	}
}

// typeOf returns the type of a record that reads as exactly one event.
func typeOf(r record.Record) replay.Type {
	switch r := r.(type) {
	case *record.Return:
		return replay.Return
	case *record.QueueDeclare:
		return replay.QueueDeclare
	case *record.ExchangeDeclare:
		return replay.ExchangeDeclare
	case *record.Bind:
		return replay.Bind
	case *record.Unbind:
		return replay.Unbind
	case *record.DeletionStart:
		return replay.DeletionStart
	case *record.DeletionEnd:
		return replay.DeletionEnd
	case *record.ConnectionOpen:
		return replay.ConnectionOpen
	case *record.ConnectionClose:
		return replay.ConnectionClose
	case *record.ChannelOpen:
		return replay.ChannelOpen
	case *record.ChannelClose:
		return replay.ChannelClose
	case *record.ChannelMode:
		return either(r.Transactions, replay.TxSelect, replay.ConfirmSelect)
	case *record.Transaction:
		return either(r.Committed, replay.Commit, replay.Rollback)
	case *record.Qos:
		return replay.Qos
	case *record.Consume:
		return replay.Consume
	case *record.Cancel:
		return replay.Cancel
	case *record.VHostAdd:
		return replay.VHostAdd
	case *record.VHostDelete:
		return replay.VHostDelete
	case *record.UserSet:
		return either(r.Replaces == 0, replay.UserAdd, replay.UserChange)
	case *record.UserDelete:
		return replay.UserDelete
	case *record.Grant:
		return replay.Grant
	case *record.Revoke:
		return replay.Revoke
	case *record.LoginFailures:
		return replay.LoginFailures
	case *record.ReplayStart:
		return replay.ReplayStart
	case *record.ReplaySelect:
		return replay.ReplaySelect
	case *record.ReplayEnd:
		return replay.ReplayEnd
	case *record.Snapshot:
		return replay.Snapshot
	case *record.Shorten:
		return replay.Shorten
	case *record.Members:
		return replay.Members
	case *record.Clock:
		return replay.Clock
	case *record.Format:
		return replay.Format
	case *record.Retention:
		return replay.Retention
	case *record.Hold:
		return replay.Hold
	case *record.HoldRelease:
		return replay.HoldRelease
	case *record.EraseStart:
		return replay.EraseStart
	case *record.EraseEnd:
		return replay.EraseEnd
	case *record.Start:
		return replay.Start
	case *record.Stop:
		return replay.Stop
	case *record.Recovery:
		return replay.Recovery
	case *record.Restore:
		return replay.Restore
	case *record.Salvage:
		return replay.Salvage
	case *record.Lost:
		return replay.Lost
	case *record.Read, *record.Search:
		return replay.Read
	case *record.Parameter:
		return replay.ParameterSet
	case *record.ParameterClear:
		return replay.ParameterClear
	}
	return ""
}

func either(condition bool, yes, no replay.Type) replay.Type {
	if condition {
		return yes
	}
	return no
}
