package replay

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"

	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

// describe returns the one event of a record that names no message.
func (l *listing) describe(r record.Record) (e Event) {
	switch r := r.(type) {
	case record.Definition:
		s := l.subjectOf(l.number, r)
		l.subjects.Add(l.number, &s)
		return l.describeDefinition(&s, r)
	case record.Ending:
		return l.describeEnding(r)
	case *record.Start:
		e = Event{Type: Start, Version: r.Version, Node: r.Node, Term: r.Term}
	case *record.Stop:
		e = Event{Type: Stop}
	case *record.Recovery:
		e = Event{Type: Recovery, LastRecord: uint64(r.Last), TornBytes: r.TornBytes, TornFile: r.TornFile, Rebuilt: r.Rebuilt}
	case *record.Restore:
		e = l.change(Restore, &subject{}, r.By)
		e.Text, e.LastRecord = r.From, uint64(r.Last)
	case *record.Salvage:
		e = l.change(Salvage, &subject{}, r.By)
		e.Count, e.LastRecord = &r.Records, uint64(r.Last)
		e.Text = fmt.Sprintf("lost records: %d, lost payloads: %d", r.Records, r.Payloads)
	case *record.Search:
		e = l.change(Read, &subject{vhost: r.VHost}, r.By)
		expression, gone, err := lookup.Expression(l.log, l.number)
		e.Text, e.Reason, l.err = expression, gone.String(), cmp.Or(l.err, err)
	case *record.Lost:
		e = Event{Type: Lost}
	case *record.Snapshot:
		e = Event{Type: Snapshot, LastRecord: uint64(r.Of), Digest: r.Digest}
	case *record.Shorten:
		e = Event{Type: Shorten, LastRecord: uint64(r.Records), LastPayload: uint64(r.Payloads), Reason: r.Why}
	case *record.LoginFailures:
		e = Event{Type: LoginFailures, Count: &r.Count, Client: Client{User: r.User, Address: r.Address}, Text: r.Text}
	case *record.ChannelMode:
		e = l.onChannel(choose(r.Transactions, TxSelect, ConfirmSelect), r.Channel)
	case *record.Qos:
		e = l.onChannel(Qos, r.Channel)
		e.Prefetch, e.Global = &r.Prefetch, r.Global
	case *record.Transaction:
		e = l.onChannel(choose(r.Committed, Commit, Rollback), r.Channel)
		e.Reason = r.Reason.String()
	case *record.Purge:
		e = l.change(QueuePurge, l.subject(r.Queue), r.By)
		e.Count = &r.Messages
	case *record.DropTransient:
		e = l.subject(r.Queue).event(DropTransient)
		e.Count = &r.Messages
	}
	return e
}

func (l *listing) describeDefinition(s *subject, r record.Definition) (e Event) {
	switch r := r.(type) {
	case *record.VHostAdd:
		e = l.change(VHostAdd, s, r.By)
	case *record.UserSet:
		e = l.change(choose(r.Replaces == 0, UserAdd, UserChange), s, r.By)
		e.Tags = r.Tags
	case *record.Grant:
		e = l.change(Grant, s, r.By)
		e.Rights, e.Powers = &Rights{r.Configure, r.Write, r.Read}, r.Powers.Names()
	case *record.Parameter:
		e = l.change(ParameterSet, s, r.By)
		e.Text = r.Value
	case *record.ExchangeDeclare:
		e = l.change(ExchangeDeclare, s, r.By)
		e.ExchangeType, e.Durable, e.AutoDelete, e.Internal, e.Arguments = r.Type, r.Durable, r.AutoDelete, r.Internal, l.arguments(r.Arguments)
	case *record.QueueDeclare:
		e = l.change(QueueDeclare, s, r.By)
		e.Durable, e.AutoDelete, e.Exclusive, e.Arguments = r.Durable, r.AutoDelete, r.Owner != 0, l.arguments(r.Arguments)
	case *record.Bind:
		e = l.change(Bind, s, r.By)
		e.Arguments = l.arguments(r.Arguments)
	case *record.DeletionStart:
		e = l.change(DeletionStart, s, r.By)
		e.Reason = r.Reason.String()
	case *record.ReplayStart:
		e = l.change(ReplayStart, s, r.By)
		e.Target, e.Queue, e.URL, e.Count, e.Rate = targetName(r.Target), r.Queue, r.URL, &r.Messages, r.Rate
		selection, err := lookup.Selection(l.log, r)
		e.Text, l.err = selection, cmp.Or(l.err, err)
	case *record.EraseStart:
		e = l.change(EraseStart, s, r.By)
		e.Text = r.Selection
	case *record.Members:
		e = l.change(Members, s, r.By)
		e.Node, e.Reason = r.Changed.Address, r.Standing()
	case *record.Clock:
		e = describeClock(r)
	case *record.Format:
		e = Event{Type: Format, Format: r.Version}
	case *record.Retention:
		e = l.change(Retention, &subject{}, r.By)
		if e.Limits = new(Limits(r.InForce)); r.Configured != r.InForce {
			e.WaitingLimits = new(Limits(r.Configured))
		}
	case *record.Hold:
		e = l.change(Hold, s, r.By)
		e.Text = r.Text
	case *record.ConnectionOpen:
		e = s.event(ConnectionOpen)
		e.Product = r.Product
	case *record.ChannelOpen:
		e = s.event(ChannelOpen)
	case *record.Consume:
		e = s.event(Consume)
		e.Auto, e.Exclusive, e.Prefetch, e.Arguments = r.AutoAck, r.Exclusive, &r.Prefetch, l.arguments(r.Arguments)
	}
	return e
}

func (l *listing) describeEnding(r record.Ending) (e Event) {
	end := func(t Type, r *record.End) Event {
		e := l.change(t, l.subject(r.Of), r.By)
		e.Reason = r.Reason.String()
		return e
	}
	switch r := r.(type) {
	case *record.VHostDelete:
		e = end(VHostDelete, &r.End)
	case *record.UserDelete:
		e = end(UserDelete, &r.End)
	case *record.Revoke:
		e = end(Revoke, &r.End)
	case *record.ExchangeDelete:
		e = end(ExchangeDelete, &r.End)
		e.Count = &r.Messages
	case *record.QueueDelete:
		e = end(QueueDelete, &r.End)
		e.Count = &r.Messages
	case *record.Unbind:
		e = end(Unbind, &r.End)
	case *record.DeletionEnd:
		e = end(DeletionEnd, &r.End)
	case *record.ConnectionClose:
		e = end(ConnectionClose, &r.End)
		e.Code, e.Text = r.Code, r.Text
	case *record.ChannelClose:
		e = end(ChannelClose, &r.End)
		e.Code, e.Text = r.Code, r.Text
	case *record.ReplayEnd:
		e = end(ReplayEnd, &r.End)
		e.Count, e.Text = &r.Left, r.Text
	case *record.EraseEnd:
		e = end(EraseEnd, &r.End)
		e.Count = &r.Payloads
	case *record.ParameterClear:
		e = end(ParameterClear, &r.End)
	case *record.HoldRelease:
		e = end(HoldRelease, &r.End)
	case *record.Cancel:
		e = end(Cancel, &r.End)
	}
	return e
}

// event returns an event about s.
func (s *subject) event(t Type) Event {
	return Event{
		Type: t, VHost: s.vhost, Queue: s.queue, Exchange: s.exchange, RoutingKey: s.routingKey,
		Destination: s.destination, Name: s.name, Client: s.client, Job: s.job, Component: s.component,
	}
}

func (l *listing) onChannel(t Type, channel record.Number) Event { return l.subject(channel).event(t) }

// change returns an event about s that someone asked for. An event about a
// client keeps that client, whoever asked.
func (l *listing) change(t Type, s *subject, by record.Actor) Event {
	e := s.event(t)
	if e.Operator = by.Operator; e.Connection == 0 {
		e.Client = l.subject(by.Channel).client
	}
	return e
}

// arguments returns a field table as a JSON object, or nil for an empty one.
func (l *listing) arguments(stored record.Arguments) (object json.RawMessage) {
	if stored == "" {
		return nil
	}
	table, err := field.ParseTable([]byte(stored))
	if err == nil && len(table) > 0 {
		object, err = json.Marshal(plain(table))
	}
	if err != nil && l.err == nil {
		l.err = fmt.Errorf("the arguments in record %d: %w", l.number, err)
	}
	return object
}

// plain returns a field value in the types that JSON has.
func plain(v any) any {
	switch v := v.(type) {
	case field.Table:
		object := make(map[string]any, len(v))
		for _, f := range v {
			if _, repeated := object[f.Name]; !repeated {
				object[f.Name] = plain(f.Value)
			}
		}
		return object
	case []any:
		array := make([]any, len(v))
		for i := range v {
			array[i] = plain(v[i])
		}
		return array
	case []byte:
		return string(v)
	case field.Decimal:
		return json.Number(fmt.Sprintf("%de-%d", v.Value, v.Scale))
	case float32:
		return finite(float64(v), v)
	case float64:
		return finite(v, v)
	}
	return v
}

// finite returns v if JSON has such a number, and else its name.
func finite(f float64, v any) any {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return fmt.Sprint(f)
	}
	return v
}
