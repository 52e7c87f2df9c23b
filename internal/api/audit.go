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

// headerOperator names the operator of a request on the admin socket. It is a header because an older leader would
// reject an unknown parameter.
const headerOperator = "Spoor-Operator"

func operatorOf(r *http.Request) string {
	name, _ := url.QueryUnescape(r.Header.Get(headerOperator))
	return cmp.Or(name, "unknown")
}

// An auditLog records in the log which payloads one operator reads. Each record is committed before the payload is
// shown.
type auditLog struct {
	engine   *engine.Engine
	operator string
	// onFollower, if set, is called for a read that this node cannot log. It returns nil to allow the read anyway.
	onFollower func(record.Read) error
}

func (l auditLog) do(ctx context.Context, read record.Read, step func(*broker.Broker)) error {
	err := l.engine.Do(ctx, func(b *broker.Broker) error { step(b); return nil })
	if errors.Is(err, engine.ErrFollower) && l.onFollower != nil {
		return l.onFollower(read)
	}
	return err
}

func (l auditLog) actor() record.Actor { return record.Actor{Operator: l.operator} }

func (l auditLog) logRead(ctx context.Context, read record.Read) error {
	read.By = l.actor()
	return l.do(ctx, read, func(b *broker.Broker) { b.Note(&read) })
}

// logEach wraps visit so that each message is logged as read before it is shown. It fails at once if this node cannot
// log reads: a follower must report that before its response starts, so that the request can go to the leader.
func (l auditLog) logEach(ctx context.Context, visit func(replay.Content) error) (func(replay.Content) error, error) {
	return func(m replay.Content) error {
		if err := l.logRead(ctx, record.Read{VHost: m.VHost, Message: record.Number(m.Message)}); err != nil {
			return err
		}
		return visit(m)
	}, l.do(ctx, record.Read{Selection: "messages"}, func(*broker.Broker) {})
}

// logSearch logs a filter's expression, if it has one. It returns the number of the record that stores the expression,
// or 0.
func (l auditLog) logSearch(ctx context.Context, f *replay.Filter) (n record.Number, err error) {
	if err := f.Validate(); err != nil || f.Where == "" {
		return 0, err
	}
	r, payload := record.NewSearch(f.VHost, f.Where, l.actor())
	err = l.do(ctx, record.Read{VHost: f.VHost, Selection: record.ReadBySearch}, func(b *broker.Broker) { n = b.NoteSearch(r, payload) })
	return n, err
}

// logErasureSearch leaves the expression out of the log, since it may name the person whose data is being erased.
func (l auditLog) logErasureSearch(ctx context.Context, f *replay.Filter) error {
	if err := f.Validate(); err != nil || f.Where == "" {
		return err
	}
	return l.logRead(ctx, record.Read{VHost: f.VHost, Selection: record.ReadByErasure})
}

// socketAuditLog makes a follower forward reads to the leader. A node without a leader must still serve its admin
// socket, so it reports the reads in its own output.
func socketAuditLog(b *backend, operator string) auditLog {
	return auditLog{engine: b.engine, operator: operator, onFollower: func(read record.Read) error {
		if c := b.services.Cluster; c == nil || c.UnavailableReason() == "" {
			return engine.ErrFollower
		}
		b.engine.Logger().Warn("payloads were read while there was no leader to log it",
			"operator", operator, "vhost", read.VHost, "message", read.Message, "read", read.Selection)
		return nil
	}}
}
