package api

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"

	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/recovery/attest"
	"github.com/spoormq/spoor/replay"
)

// These methods make client a Source.

func (c *client) Events(ctx context.Context, f replay.Filter, visit func(replay.Event) error) error {
	if c.remote {
		return list(ctx, c, pathEvents, encodeFilter(f), visit)
	}
	return list(ctx, c, pathEvents, encodeFilter(f), func(p packedEvent) error { return visit(p.unpack()) })
}

func (c *client) Follow(ctx context.Context, f replay.Filter, visit func(replay.Event) error) error {
	return list(ctx, c, pathFollow, encodeFilter(f), visit)
}

func (c *client) Trace(ctx context.Context, s replay.Selector, visit func(replay.Event) error) (copies []replay.Copy, err error) {
	err = list(ctx, c, pathTrace, selectorParameters(&s).encode(), func(item traceItem) error {
		if item.Event != nil {
			return visit(*item.Event)
		}
		copies = append(copies, *item.Copy)
		return nil
	})
	return copies, err
}

func (c *client) Contents(ctx context.Context, s replay.Selector, visit func(replay.Content) error) error {
	return list(ctx, c, pathContents, selectorParameters(&s).encode(), visit)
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

func (c *client) State(ctx context.Context, scope replay.Scope) (*replay.State, error) {
	return get[replay.State](ctx, c, pathState, scopeParameters(&scope).encode())
}

func (c *client) Postmortem(ctx context.Context, at replay.When) (*replay.Postmortem, error) {
	return get[replay.Postmortem](ctx, c, pathPostmortem, pointParameters(&at).encode())
}

func (c *client) Access(ctx context.Context) (*replay.Access, error) {
	return get[replay.Access](ctx, c, pathAccess, nil)
}

func (c *client) Head(ctx context.Context) (*attest.Head, error) {
	return get[attest.Head](ctx, c, pathHead, nil)
}

func (c *client) Verify(ctx context.Context, heads ...attest.Head) (v *recovery.Verification, err error) {
	if len(heads) == 0 {
		return get[recovery.Verification](ctx, c, pathVerify, nil)
	}
	body, w := io.Pipe()
	defer body.Close()
	go func() {
		var err error
		for i, encoder := 0, json.NewEncoder(w); err == nil && i < len(heads); i++ {
			err = encoder.Encode(&heads[i])
		}
		w.CloseWithError(err)
	}()
	err = call(ctx, c, http.MethodGet, pathVerify, verifyParameters(new(true)).encode(), body, storeIn(&v))
	return v, err
}

func (c *client) Apply(ctx context.Context, change Change) error {
	return post(ctx, c, pathChanges, changeParameters(&change).encode(), discard)
}
