package rabbitmq

import (
	"bytes"
	"io"
	"net/http"

	"github.com/spoormq/spoor/internal/api"
)

// askHistory passes a request on to one of [admin.Routes], which judges the user's rights over history.
func askHistory(h http.Handler) handler {
	return func(c *call) (any, error) {
		r := c.r.WithContext(api.As(c.r.Context(), api.Login{Name: c.user.Name, Credential: c.user.Credential, Administrator: c.is(administrator)}))
		r.Body = io.NopCloser(bytes.NewReader(c.body))
		h.ServeHTTP(c.w, r)
		return written{}, nil
	}
}
