package api

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

// headerOperator names who asks on the socket. It is no parameter, since an older leader would refuse one that it does not know.
const headerOperator = "Spoor-Operator"

func operatorOf(r *http.Request) string {
	name, _ := url.QueryUnescape(r.Header.Get(headerOperator))
	return cmp.Or(name, "unknown")
}

// A readLog logs what one operator reads of payloads. Each record is committed before anything is shown.
type readLog struct {
	node     changer
	operator string
	// onFollower, if set, is told of a read that this node cannot log, and returns nil to let it go ahead.
	onFollower func(record.Read) error
}

func (l readLog) do(ctx context.Context, read record.Read, step func(*broker.Broker)) error {
	err := l.node.Do(ctx, func(b *broker.Broker) error { step(b); return nil })
	if errors.Is(err, engine.ErrFollower) && l.onFollower != nil {
		return l.onFollower(read)
	}
	return err
}

func (l readLog) by() record.Actor { return record.Actor{Operator: l.operator} }

// check fails if reads cannot be logged. A follower must say so before it begins to answer, for the leader to be asked.
func (l readLog) check(ctx context.Context) error {
	return l.do(ctx, record.Read{Selection: "messages"}, func(*broker.Broker) {})
}

func (l readLog) note(ctx context.Context, read record.Read) error {
	read.By = l.by()
	return l.do(ctx, read, func(b *broker.Broker) { b.Note(&read) })
}

func (l readLog) message(ctx context.Context, m *replay.Content) error {
	return l.note(ctx, record.Read{VHost: m.VHost, Message: record.Number(m.Message)})
}

// search logs a filter's expression, if it has one, and returns the record that holds it, if any does.
func (l readLog) search(ctx context.Context, f *replay.Filter) (n record.Number, err error) {
	if err := f.Validate(); err != nil || f.Where == "" {
		return 0, err
	}
	r, payload := record.NewSearch(f.VHost, f.Where, l.by())
	err = l.do(ctx, record.Read{VHost: f.VHost, Selection: record.ReadBySearch}, func(b *broker.Broker) { n = b.NoteSearch(r, payload) })
	return n, err
}

// erasureSearch leaves the expression out, since it may name the very person who is to be forgotten.
func (l readLog) erasureSearch(ctx context.Context, f *replay.Filter) error {
	if err := f.Validate(); err != nil || f.Where == "" {
		return err
	}
	return l.note(ctx, record.Read{VHost: f.VHost, Selection: record.ReadByErasure})
}

// audited is the Source of the socket. It answers everything, and logs what reads payloads.
type audited struct {
	*local
	reads readLog
}

// socketReads sends a follower's reads to the leader. A node that is cut off
// must still answer its socket, so it tells of them in its own output.
func socketReads(n served, operator string) readLog {
	return readLog{node: n, operator: operator, onFollower: func(read record.Read) error {
		if n.cluster == nil || n.cluster.Hindrance() == "" {
			return engine.ErrFollower
		}
		n.Logger().Warn("payloads were read while there was no leader to log it",
			"operator", operator, "vhost", read.VHost, "message", read.Message, "read", read.Selection)
		return nil
	}}
}

func (a *audited) Contents(ctx context.Context, s replay.Selector, visit func(replay.Content) error) error {
	if err := a.reads.check(ctx); err != nil {
		return err
	}
	return a.local.Contents(ctx, s, func(m replay.Content) error {
		if err := a.reads.message(ctx, &m); err != nil {
			return err
		}
		return visit(m)
	})
}

func (a *audited) Events(ctx context.Context, f replay.Filter, visit func(replay.Event) error) error {
	if _, err := a.reads.search(ctx, &f); err != nil {
		return err
	}
	return a.local.Events(ctx, f, visit)
}

func (a *audited) Follow(ctx context.Context, f replay.Filter, visit func(replay.Event) error) error {
	if _, err := a.reads.search(ctx, &f); err != nil {
		return err
	}
	return a.local.Follow(ctx, f, visit)
}

func (a *audited) Deliveries(ctx context.Context, f replay.Filter, visit func(replay.Delivery) error) error {
	if _, err := a.reads.search(ctx, &f); err != nil {
		return err
	}
	return a.local.Deliveries(ctx, f, visit)
}

func (a *audited) Top(ctx context.Context, f replay.Filter, by replay.Ranking) ([]replay.Rank, error) {
	if _, err := a.reads.search(ctx, &f); err != nil {
		return nil, err
	}
	return a.local.Top(ctx, f, by)
}

func (a *audited) Consumers(ctx context.Context, f replay.Filter) ([]replay.Consumer, error) {
	if _, err := a.reads.search(ctx, &f); err != nil {
		return nil, err
	}
	return a.local.Consumers(ctx, f)
}
