package httpport

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/resource/memory"
)

// slowLink gives 20,000 bytes a second.
type slowLink struct{}

func (slowLink) Read(p []byte) (int, error) {
	n := min(len(p), 20_000)
	time.Sleep(time.Duration(n) * time.Second / 20_000)
	return n, nil
}

func TestBodiesOnSlowLinksArriveConcurrently(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 500_000
		budget := memory.New(0)
		server, began := &Server{bodies: newBodyPools(budget)}, time.Now()
		var clients sync.WaitGroup
		for range 10 {
			clients.Go(func() {
				r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", io.LimitReader(slowLink{}, size))
				r.ContentLength = size
				req := &Request{Request: r, Writer: httptest.NewRecorder()}
				got, err := server.withBody(req, DefaultMaxBody, func() (any, error) {
					assert.GreaterOrEqual(t, budget.Used(memory.HTTP), smallBodyGrowth*(size-unreservedBodySize), "there is room to parse it")
					return len(req.BodyBytes), nil
				})
				assert.NoError(t, err)
				assert.Equal(t, size, got)
			})
		}
		clients.Wait()
		require.Less(t, time.Since(began), 30*time.Second)
		require.Zero(t, budget.Used(memory.HTTP))
	})
}
