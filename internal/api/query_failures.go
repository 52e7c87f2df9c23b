package api

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

const pathFailures = "/api/history/failures"

type failureQueries interface {
	// Failures is [replay.History.Failures].
	Failures(ctx context.Context, q FailuresQuery, visit func(FailureGroup) error) error
	// MatchingMessages is [replay.History.MatchingMessages].
	MatchingMessages(ctx context.Context, q MessagesQuery, visit func(replay.Message) error) error
}

// FailuresQuery asks for the groups of the failures that match a filter.
type FailuresQuery struct {
	Filter replay.Filter
	By     replay.FailureGrouping
}

// A FailureGroup is a group with the filter that selects it.
type FailureGroup struct {
	replay.FailureGroup
	// Filter has URL-encoded parameters, as an operation's filter does. It is empty if no filter selects just this group.
	Filter string `json:"filter,omitempty"`
}

func (q *FailuresQuery) withFilter(g replay.FailureGroup) FailureGroup {
	f, ok := g.Narrow(q.Filter)
	if !ok {
		return FailureGroup{FailureGroup: g}
	}
	return FailureGroup{g, encodeFilter(f).Encode()}
}

func failureRoutes(b *backend) []route {
	return []route{{http.MethodGet, pathFailures, httpport.Management, handleList(b, decodeFailures, Source.Failures)}}
}

// decodeFailures takes "by" once or several times. Each is a list with commas, in which %2C stands for a comma and %25 for a
// percent sign.
func decodeFailures(values url.Values) (q FailuresQuery, err error) {
	var words []string
	for _, list := range values["by"] {
		for word := range strings.SplitSeq(list, ",") {
			words = append(words, unescapeWord.Replace(word))
		}
	}
	values.Del("by")
	q.Filter, err = decodeFilter(values)
	by, byErr := replay.ParseFailureGrouping(words)
	q.By = by
	return q, errors.Join(err, byErr)
}

var (
	escapeWord   = strings.NewReplacer(",", "%2C", "%", "%25")
	unescapeWord = strings.NewReplacer("%2C", ",", "%25", "%")
)

func (c *client) Failures(ctx context.Context, q FailuresQuery, visit func(FailureGroup) error) error {
	values := encodeFilter(q.Filter)
	for _, word := range q.By.Words() {
		values.Add("by", escapeWord.Replace(word))
	}
	return list(ctx, c, pathFailures, values, visit)
}

func (l *localSource) Failures(ctx context.Context, q FailuresQuery, visit func(FailureGroup) error) error {
	if l.audit != nil {
		if err := l.audit.logGrouping(ctx, &q); err != nil {
			return err
		}
	}
	return l.search(ctx, q.Filter, func(h *replay.History, f replay.Filter) error {
		return h.Failures(ctx, f, q.By, func(g replay.FailureGroup) error { return visit(q.withFilter(g)) })
	})
}

// Failures asks once for each of the user's virtual hosts, if the query names neither one nor a queue.
func (a *authorizedSource) Failures(ctx context.Context, q FailuresQuery, visit func(FailureGroup) error) error {
	needed := record.MayReadHistory | powersFor(&q.Filter)
	if len(q.By.Headers) > 0 {
		needed |= record.MayReadPayloads
	}
	return a.withPermissions(ctx, needed, q.Filter.VHost, func(ctx context.Context, p *permissions) error {
		vhosts := []string{q.Filter.VHost}
		if q.Filter.VHost == "" && q.Filter.Queue == "" && !p.unrestricted() && len(p.allowed) > 1 {
			vhosts = slices.Sorted(maps.Keys(p.allowed))
		}
		unknown, unknownNames := 0, error(nil)
		for _, vhost := range vhosts {
			restricted := q
			restricted.Filter.VHost = vhost
			err := a.restrictHeld(p, &restricted.Filter)
			if err == nil {
				_, err = a.audit.logSearch(ctx, &restricted.Filter)
			}
			if err == nil {
				err = a.audit.logGrouping(ctx, &restricted)
			}
			if err == nil {
				err = a.local.Failures(ctx, restricted, func(g FailureGroup) error { return visit(q.withFilter(g.FailureGroup)) })
			}
			if errors.Is(err, replay.ErrNotFound) {
				unknown, unknownNames = unknown+1, err
			} else if err != nil {
				return err
			}
		}
		// A name need be known in only one of them.
		if unknown < len(vhosts) {
			return nil
		}
		return unknownNames
	})
}

// logGrouping logs a grouping by headers as a search of payloads.
func (l auditLog) logGrouping(ctx context.Context, q *FailuresQuery) error {
	if err := q.Filter.Validate(); err != nil || len(q.By.Headers) == 0 {
		return err
	}
	text := "failures by " + strings.Join(q.By.Words(), ",")
	if q.Filter.Queue != "" {
		text += " in queue " + q.Filter.Queue
	}
	r, payload := record.NewSearch(q.Filter.VHost, text, l.actor())
	return l.do(ctx, record.Read{VHost: q.Filter.VHost, Selection: record.ReadBySearch}, func(b *broker.Broker) { b.NoteSearch(r, payload) })
}
