package api

import (
	"context"
	"errors"
	"maps"
	"net/url"

	"github.com/spoormq/spoor/replay"
)

// MessagesQuery asks for those of a queue's messages that match a filter. The scope's virtual host and queue count, and not the
// filter's.
type MessagesQuery struct {
	Scope  replay.Scope
	Filter replay.Filter
}

// messagesParameters take precedence over a filter's parameters of the same names.
func messagesParameters(s *replay.Scope) parameters {
	p := scopeParameters(s)
	maps.Copy(p, parameters{"state": &s.State, "consumer": &s.Consumer, "connection": &s.Connection, "limit": &s.Limit, "after": &s.After})
	return p
}

func decodeMessages(values url.Values) (q MessagesQuery, err error) {
	scopeErr := messagesParameters(&q.Scope).take(values)
	q.Filter, err = decodeFilter(values)
	return q, errors.Join(scopeErr, err)
}

func (c *client) MatchingMessages(ctx context.Context, q MessagesQuery, visit func(replay.Message) error) error {
	values := encodeFilter(q.Filter)
	maps.Copy(values, messagesParameters(&q.Scope).encode())
	return list(ctx, c, pathMessages, values, visit)
}

func (l *localSource) MatchingMessages(ctx context.Context, q MessagesQuery, visit func(replay.Message) error) error {
	q.Filter.VHost = q.Scope.VHost
	return l.search(ctx, q.Filter, func(h *replay.History, f replay.Filter) error { return h.MatchingMessages(ctx, q.Scope, f, visit) })
}

func (a *authorizedSource) MatchingMessages(ctx context.Context, q MessagesQuery, visit func(replay.Message) error) error {
	return a.withRestrictedScope(ctx, q.Scope, powersFor(&q.Filter), func(ctx context.Context, _ *permissions, scope replay.Scope) error {
		q.Scope, q.Filter.VHost = scope, scope.VHost
		if _, err := a.audit.logSearch(ctx, &q.Filter); err != nil {
			return err
		}
		return a.local.MatchingMessages(ctx, q, visit)
	})
}
