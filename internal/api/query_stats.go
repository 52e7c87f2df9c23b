package api

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/text/age"
	"github.com/spoormq/spoor/replay"
)

const (
	pathStats  = "/api/history/stats"
	pathSeries = "/api/history/series"
)

type statsQueries interface {
	Stats(ctx context.Context, f replay.Filter, by replay.Grouping, visit func(replay.Stats) error) error
	Series(ctx context.Context, q replay.SeriesQuery, visit func(replay.Point) error) error
}

func statsRoutes(b *backend) []route {
	return []route{
		{http.MethodGet, pathStats, httpport.Management, handle(b, decodeStats, serveStats)},
		{http.MethodGet, pathSeries, httpport.Management, handleList(b, decodeSeries, Source.Series)},
	}
}

type statsQuery struct {
	filter replay.Filter
	by     replay.Grouping
}

func groupingParameters(g *replay.Grouping) parameters {
	return parameters{"by": &g.By, "zone": &g.Zone}
}

func decodeStats(values url.Values) (q statsQuery, err error) {
	if err := groupingParameters(&q.by).take(values); err != nil {
		return q, err
	}
	if q.by.By != nil {
		q.by.By = strings.Split(strings.Join(q.by.By, ","), ",")
	}
	q.filter, err = decodeFilter(values)
	return q, errors.Join(err, q.by.Validate())
}

func serveStats(r *request, q statsQuery, out *stream[replay.Stats]) error {
	return r.source.Stats(r.Context(), q.filter, q.by, out.send)
}

func seriesParameters(zone, step *string) parameters { return parameters{"zone": zone, "step": step} }

func decodeSeries(values url.Values) (q replay.SeriesQuery, err error) {
	var step string
	if err := seriesParameters(&q.Zone, &step).take(values); err != nil {
		return q, err
	}
	if step != "" {
		if q.Step, err = ParseStep(step); err != nil {
			return q, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(SeriesFilters, name) {
			return q, fmt.Errorf("a series has no parameter %q; it takes step, zone, %s", name, strings.Join(SeriesFilters, ", "))
		}
	}
	f, err := decodeFilter(values)
	q.VHost, q.Queue, q.Since, q.Until = f.VHost, f.Queue, f.Since, f.Until
	return q, errors.Join(err, q.Validate())
}

// SeriesFilters are the filters that apply to a series.
var SeriesFilters = []string{"vhost", "queue", "since", "until"}

// ParseStep reads the step of a series.
func ParseStep(text string) (time.Duration, error) {
	step, err := age.Parse(text)
	if err != nil || step < time.Second || step%time.Second != 0 {
		return 0, fmt.Errorf("the step %.40q is not a whole number of seconds; write one such as 10s, 5m, 1h or 1d", text)
	}
	return step, nil
}

func (l *localSource) Stats(ctx context.Context, f replay.Filter, by replay.Grouping, visit func(replay.Stats) error) error {
	return l.search(ctx, f, func(h *replay.History, f replay.Filter) error { return h.Stats(ctx, f, by, visit) })
}

func (l *localSource) Series(ctx context.Context, q replay.SeriesQuery, visit func(replay.Point) error) error {
	q.CheckNames = true
	return l.query(ctx, func(h *replay.History) error { return h.Series(ctx, q, visit) })
}

func (c *client) Stats(ctx context.Context, f replay.Filter, by replay.Grouping, visit func(replay.Stats) error) error {
	values := encodeFilter(f)
	maps.Copy(values, groupingParameters(&by).encode())
	return list(ctx, c, pathStats, values, visit)
}

func (c *client) Series(ctx context.Context, q replay.SeriesQuery, visit func(replay.Point) error) error {
	var step string
	if q.Step != 0 {
		step = fmt.Sprintf("%ds", q.Step/time.Second)
	}
	values := encodeFilter(replay.Filter{VHost: q.VHost, Queue: q.Queue, Since: q.Since, Until: q.Until})
	maps.Copy(values, seriesParameters(&q.Zone, &step).encode())
	return list(ctx, c, pathSeries, values, visit)
}

func (a *authorizedSource) Stats(ctx context.Context, f replay.Filter, by replay.Grouping, visit func(replay.Stats) error) error {
	return a.withRestrictedFilter(ctx, f, func(ctx context.Context, f replay.Filter) error { return a.local.Stats(ctx, f, by, visit) })
}

// Series sums up all the virtual hosts that the user may see, unless the query names one.
func (a *authorizedSource) Series(ctx context.Context, q replay.SeriesQuery, visit func(replay.Point) error) error {
	return a.withPermissions(ctx, record.MayReadHistory, q.VHost, func(ctx context.Context, p *permissions) error {
		if !p.unrestricted() {
			if len(p.allowed) == 0 {
				return p.deniedError("")
			}
			// A subject without a virtual host could belong to any.
			q.Limit(func(e replay.Event) bool { return e.VHost != "" && p.canSeeEvent(e) })
		}
		return a.local.Series(ctx, q, visit)
	})
}
