package api

import (
	"context"
	"net/http"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/whynot"
)

const (
	pathFlow   = "/api/history/flow"
	pathWhyNot = "/api/history/why-not"
)

// flowQueries follow messages: to the others that they led to, and to a queue that they missed.
type flowQueries interface {
	Flow(ctx context.Context, q replay.FlowQuery, visit func(replay.FlowMessage) error) error
	WhyNot(ctx context.Context, q whynot.Query, visit func(whynot.Answer) error) error
}

func flowRoutes(b *backend) []route {
	return []route{
		{http.MethodGet, pathFlow, httpport.Management, handleList(b, decoder(flowParameters), Source.Flow)},
		{http.MethodGet, pathWhyNot, httpport.Management, handleList(b, decoder(whyNotParameters), Source.WhyNot)},
	}
}

func flowParameters(q *replay.FlowQuery) parameters {
	p := selectorParameters(&q.Selector)
	p["trace_id"], p["vhost"] = &q.TraceID, &q.VHost
	return p
}

func whyNotParameters(q *whynot.Query) parameters {
	p := selectorParameters(&q.Selector)
	p["queue"] = &q.Queue
	return p
}

func (c *client) Flow(ctx context.Context, q replay.FlowQuery, visit func(replay.FlowMessage) error) error {
	return list(ctx, c, pathFlow, flowParameters(&q).encode(), visit)
}

func (c *client) WhyNot(ctx context.Context, q whynot.Query, visit func(whynot.Answer) error) error {
	return list(ctx, c, pathWhyNot, whyNotParameters(&q).encode(), visit)
}

func (l *localSource) Flow(ctx context.Context, q replay.FlowQuery, visit func(replay.FlowMessage) error) error {
	return l.query(ctx, func(h *replay.History) error { return h.Flow(ctx, q, visit) })
}

func (l *localSource) WhyNot(ctx context.Context, q whynot.Query, visit func(whynot.Answer) error) (err error) {
	if l.audit != nil {
		if q.ReadHeaders, err = l.audit.logHeaders(ctx, func(string, uint64) bool { return true }); err != nil {
			return err
		}
	}
	return l.query(ctx, func(h *replay.History) error { return whynot.Explain(ctx, h, q, visit) })
}

// logHeaders returns the ReadHeaders of a [whynot.Query], which logs each message that it allows once.
func (l auditLog) logHeaders(ctx context.Context, allows func(vhost string, message uint64) bool) (func(string, uint64) (bool, error), error) {
	logRead, err := l.logEach(ctx, func(replay.Content) error { return nil })
	var logged uint64
	return func(vhost string, message uint64) (bool, error) {
		if !allows(vhost, message) || message == logged {
			return message == logged, nil
		}
		logged = message
		return true, logRead(replay.Content{VHost: vhost, Message: message})
	}, err
}

func (a *authorizedSource) Flow(ctx context.Context, q replay.FlowQuery, visit func(replay.FlowMessage) error) error {
	return a.withPermissions(ctx, record.MayReadHistory, q.VHost, func(ctx context.Context, p *permissions) error {
		q.Visible = p.canSeeMessage
		err := a.local.Flow(ctx, q, visit)
		return p.notFoundIfHidden(err == nil, q, err)
	})
}

func (a *authorizedSource) WhyNot(ctx context.Context, q whynot.Query, visit func(whynot.Answer) error) error {
	return a.withPermissions(ctx, record.MayReadHistory, "", func(ctx context.Context, p *permissions) (err error) {
		seen := false
		q.Visible = func(vhost string, message uint64) bool {
			visible := p.canSeeMessage(vhost, message)
			seen = seen || visible
			return visible
		}
		q.ReadHeaders = func(string, uint64) (bool, error) { return false, nil }
		if len(p.payloadsAllowed) > 0 {
			if q.ReadHeaders, err = a.audit.logHeaders(ctx, p.canSeeExpression); err != nil {
				return err
			}
		}
		err = a.local.WhyNot(ctx, q, visit)
		return p.notFoundIfHidden(seen, q.Selector, err)
	})
}
