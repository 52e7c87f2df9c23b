package api

import (
	"context"
	"net/http"

	"github.com/spoormq/spoor/internal/api/definitions"
	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

const (
	pathPastDefinitions = "/api/history/definitions"
	pathDefinitionsDiff = "/api/history/definitions-diff"
)

// topologyQueries give the definitions at a moment, and how they changed.
type topologyQueries interface {
	Definitions(ctx context.Context, q definitions.PastQuery) (*definitions.Past, error)
	DiffDefinitions(ctx context.Context, q definitions.DiffQuery, visit func(definitions.Change) error) error
}

func topologyRoutes(b *backend) []route {
	return []route{
		{http.MethodGet, pathPastDefinitions, httpport.Management, handleOne(b, decoder(pastParameters), Source.Definitions)},
		{http.MethodGet, pathDefinitionsDiff, httpport.Management, handleList(b, decoder(diffParameters), Source.DiffDefinitions)},
	}
}

func pastParameters(q *definitions.PastQuery) parameters {
	return parameters{"at": &q.At, "vhost": &q.VHost, "hashes": &q.Hashes, "version": &q.Version}
}

func diffParameters(q *definitions.DiffQuery) parameters {
	return parameters{"since": &q.Since, "until": &q.Until, "vhost": &q.VHost, "every": &q.Every}
}

func (c *client) Definitions(ctx context.Context, q definitions.PastQuery) (*definitions.Past, error) {
	return get[definitions.Past](ctx, c, pathPastDefinitions, pastParameters(&q).encode())
}

func (c *client) DiffDefinitions(ctx context.Context, q definitions.DiffQuery, visit func(definitions.Change) error) error {
	return list(ctx, c, pathDefinitionsDiff, diffParameters(&q).encode(), visit)
}

func (l *localSource) Definitions(ctx context.Context, q definitions.PastQuery) (*definitions.Past, error) {
	if l.audit != nil {
		if err := l.audit.logHashes(ctx, &q); err != nil {
			return nil, err
		}
	}
	return queryResult(ctx, l, func(h *replay.History) (*definitions.Past, error) { return definitions.ExportAt(ctx, h, q) })
}

// logHashes logs that a query reads password hashes, if it does. The export of a single virtual host has none.
func (l auditLog) logHashes(ctx context.Context, q *definitions.PastQuery) error {
	if !q.Hashes || q.VHost != "" {
		return nil
	}
	return l.logRead(ctx, record.Read{Selection: record.ReadOfHashes})
}

func (l *localSource) DiffDefinitions(ctx context.Context, q definitions.DiffQuery, visit func(definitions.Change) error) error {
	return l.query(ctx, func(h *replay.History) error { return definitions.Diff(ctx, h, q, visit) })
}

func (a *authorizedSource) Definitions(ctx context.Context, q definitions.PastQuery) (past *definitions.Past, err error) {
	err = a.withPermissions(ctx, record.MayReadHistory, q.VHost, func(ctx context.Context, p *permissions) (err error) {
		if !p.administrator {
			if q.VHost, err = p.singleVHost(q.VHost); err != nil {
				return err
			}
		}
		if began := p.allowed[q.VHost]; !p.unrestricted() && a.predatesVHost(q.At, began) {
			return errTooEarly(q.VHost, began)
		}
		if q.Visible, err = p.canSee, a.audit.logHashes(ctx, &q); err == nil {
			past, err = a.local.Definitions(ctx, q)
		}
		return err
	})
	return past, err
}

func (a *authorizedSource) DiffDefinitions(ctx context.Context, q definitions.DiffQuery, visit func(definitions.Change) error) error {
	return a.withPermissions(ctx, record.MayReadHistory, q.VHost, func(ctx context.Context, p *permissions) error {
		q.Visible = func(vhost string, n uint64, aboutAccess bool) bool {
			return p.canSee(vhost, n) && (p.administrator || !aboutAccess)
		}
		return a.local.DiffDefinitions(ctx, q, visit)
	})
}
