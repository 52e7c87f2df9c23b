package api

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strconv"

	"github.com/spoormq/spoor/recovery/attest"
	"github.com/spoormq/spoor/replay"
)

// An Inquirer answers the questions of an investigation. The methods are those of [replay.History].
type Inquirer interface {
	Trace(ctx context.Context, s replay.Selector, visit func(replay.Event) error) ([]replay.Copy, error)
	Contents(ctx context.Context, s replay.Selector, visit func(replay.Content) error) error
	Deliveries(ctx context.Context, f replay.Filter, visit func(replay.Delivery) error) error
	Top(ctx context.Context, f replay.Filter, by replay.Ranking) ([]replay.Rank, error)
	Consumers(ctx context.Context, f replay.Filter) ([]replay.Consumer, error)
	Postmortem(ctx context.Context, at replay.When) (*replay.Postmortem, error)
	// Head returns the committed end of the log, unsigned: no key ever reaches the broker.
	Head(ctx context.Context) (*attest.Head, error)
}

const (
	pathTrace      = "/api/history/trace"
	pathContents   = "/api/history/contents"
	pathDeliveries = "/api/history/deliveries"
	pathTop        = "/api/history/top"
	pathConsumers  = "/api/history/consumers"
	pathPostmortem = "/api/history/postmortem"
	pathHead       = "/api/head"
)

// A traceItem has one of its fields set.
type traceItem struct {
	Event *replay.Event `json:"event,omitempty"`
	Copy  *replay.Copy  `json:"copy,omitempty"`
}

type topQuestion struct {
	filter replay.Filter
	by     replay.Ranking
}

func routeInquiries(all routes, n host) {
	all["GET "+pathTrace] = answer(n, decodeSelector, func(ctx context.Context, s Source, q replay.Selector, out *stream[traceItem]) error {
		copies, err := s.Trace(ctx, q, func(e replay.Event) error { return out.send(traceItem{Event: &e}) })
		for i := 0; err == nil && i < len(copies); i++ {
			err = out.send(traceItem{Copy: &copies[i]})
		}
		return err
	})
	all["GET "+pathContents] = answer(n, decodeSelector, func(ctx context.Context, s Source, q replay.Selector, out *stream[replay.Content]) error {
		return s.Contents(ctx, q, out.send)
	})
	all["GET "+pathDeliveries] = answer(n, decodeQuestion, func(ctx context.Context, s Source, f replay.Filter, out *stream[replay.Delivery]) error {
		return s.Deliveries(ctx, f, out.send)
	})
	all["GET "+pathTop] = answer(n, decodeTop, func(ctx context.Context, s Source, q topQuestion, out *stream[replay.Rank]) error {
		return out.sendAll(s.Top(ctx, q.filter, q.by))
	})
	all["GET "+pathConsumers] = answer(n, decodeQuestion, func(ctx context.Context, s Source, f replay.Filter, out *stream[replay.Consumer]) error {
		return out.sendAll(s.Consumers(ctx, f))
	})
	all["GET "+pathPostmortem] = answer(n, decodePoint, func(ctx context.Context, s Source, at replay.When, out *stream[replay.Postmortem]) error {
		return out.sendResult(s.Postmortem(ctx, at))
	})
}

func (c *client) Trace(ctx context.Context, s replay.Selector, visit func(replay.Event) error) (copies []replay.Copy, err error) {
	err = list(ctx, c, pathTrace, encodeSelector(s), func(item traceItem) error {
		if item.Event != nil {
			return visit(*item.Event)
		}
		copies = append(copies, *item.Copy)
		return nil
	})
	return copies, err
}

func (c *client) Contents(ctx context.Context, s replay.Selector, visit func(replay.Content) error) error {
	return list(ctx, c, pathContents, encodeSelector(s), visit)
}

func (c *client) Deliveries(ctx context.Context, f replay.Filter, visit func(replay.Delivery) error) error {
	return list(ctx, c, pathDeliveries, encodeFilter(f), visit)
}

func (c *client) Top(ctx context.Context, f replay.Filter, by replay.Ranking) ([]replay.Rank, error) {
	values := encodeFilter(f)
	values.Set("limit", strconv.Itoa(by.Limit))
	values.Set("by", string(by.By))
	return collect[replay.Rank](ctx, c, pathTop, values)
}

func (c *client) Consumers(ctx context.Context, f replay.Filter) ([]replay.Consumer, error) {
	return collect[replay.Consumer](ctx, c, pathConsumers, encodeFilter(f))
}

func (c *client) Postmortem(ctx context.Context, at replay.When) (*replay.Postmortem, error) {
	return get[replay.Postmortem](ctx, c, pathPostmortem, parameters{"at": new(at.String())}.encode())
}

func (c *client) Head(ctx context.Context) (*attest.Head, error) {
	return get[attest.Head](ctx, c, pathHead, nil)
}

func collect[T any](ctx context.Context, c *client, path string, query url.Values) (all []T, err error) {
	err = list(ctx, c, path, query, func(item T) error {
		all = append(all, item)
		return nil
	})
	return all, err
}

func (l *local) Trace(ctx context.Context, s replay.Selector, visit func(replay.Event) error) ([]replay.Copy, error) {
	return result(ctx, l, func(h *replay.History) ([]replay.Copy, error) { return h.Trace(ctx, s, visit) })
}

func (l *local) Contents(ctx context.Context, s replay.Selector, visit func(replay.Content) error) error {
	return l.ask(ctx, func(h *replay.History) error { return h.Contents(ctx, s, visit) })
}

func (l *local) Deliveries(ctx context.Context, f replay.Filter, visit func(replay.Delivery) error) error {
	return l.ask(ctx, func(h *replay.History) error { return h.Deliveries(ctx, checked(f), visit) })
}

func (l *local) Top(ctx context.Context, f replay.Filter, by replay.Ranking) ([]replay.Rank, error) {
	return result(ctx, l, func(h *replay.History) ([]replay.Rank, error) { return h.Top(ctx, checked(f), by) })
}

func (l *local) Consumers(ctx context.Context, f replay.Filter) ([]replay.Consumer, error) {
	return result(ctx, l, func(h *replay.History) ([]replay.Consumer, error) { return h.Consumers(ctx, checked(f)) })
}

func (l *local) Postmortem(ctx context.Context, at replay.When) (*replay.Postmortem, error) {
	return result(ctx, l, func(h *replay.History) (*replay.Postmortem, error) { return h.Postmortem(ctx, at) })
}

func (l *local) Head(ctx context.Context) (*attest.Head, error) {
	head, err := l.head(ctx)
	return &head, err
}

func selectorParameters(s *replay.Selector, number *string) parameters {
	return parameters{"message": number, "message_id": &s.MessageID, "correlation_id": &s.CorrelationID}
}

func encodeSelector(s replay.Selector) url.Values {
	return selectorParameters(&s, new(strconv.FormatUint(s.Message, 10))).encode()
}

func decodeSelector(values url.Values) (s replay.Selector, err error) {
	number := "0"
	if err = selectorParameters(&s, &number).decode(values); err == nil {
		s.Message, err = decodeNumber("message", number)
	}
	return s, err
}

func decodeTop(values url.Values) (q topQuestion, err error) {
	limit, limitErr := decodeNumber("limit", cmp.Or(values.Get("limit"), "10"))
	q.by = replay.Ranking{By: replay.Measure(values.Get("by")), Limit: int(limit)}
	values.Del("limit")
	values.Del("by")
	q.filter, err = decodeQuestion(values)
	return q, errors.Join(err, limitErr)
}

func decodePoint(values url.Values) (replay.When, error) {
	var at string
	if err := (parameters{"at": &at}).decode(values); err != nil {
		return replay.When{}, err
	}
	return decodeWhen(at)
}
