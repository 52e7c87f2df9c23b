package api

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"

	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/recovery/attest"
)

// headsInBody is the parameter which says that a request's body has heads. It is still a GET, since a follower passes on all others.
const headsInBody = "heads_in_body"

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
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.base+pathVerify+"?"+headsInBody+"=true", body)
	if err != nil {
		return nil, err
	}
	err = exchange(c, request, func(result recovery.Verification) error {
		v = &result
		return nil
	})
	return v, err
}

// answerVerify takes a body beyond maxRequest, which [attest.AppendHeads] bounds.
func answerVerify(n host) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		decode := func(values url.Values) ([]attest.Head, error) {
			var given string
			if err := (parameters{headsInBody: &given}).decode(values); err != nil || given == "" {
				return nil, err
			}
			return attest.AppendHeads(nil, r.Body)
		}
		answer(n, decode, func(ctx context.Context, s Source, heads []attest.Head, out *stream[recovery.Verification]) error {
			return out.sendResult(s.Verify(ctx, heads...))
		})(w, r)
	}
}
