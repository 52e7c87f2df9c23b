//go:build limits

package limits

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/spoormq/spoor/amqp/wire"
)

// Each user runs the maximum number of queries, all of which read the whole log.
var _ = define("ManyHistoryQueries", func(r *rig, s scale) {
	const users, each = 4, 8
	r.Start()
	require.NoError(r.t, r.client(&wire.QueueDeclare{Queue: "q", Durable: true}).publish("", "q", s.of(300_000)))
	for i := range users {
		user := fmt.Sprint("user", i)
		r.MustRunWithInput("secret", "user", "add", user, "--tag", "management", "--password-stdin")
		r.MustRun("user", "grant", user)
		r.MustRun("user", "allow", user, "history,payloads")
	}
	var all errgroup.Group
	var answered atomic.Int64
	for i := range users * each {
		all.Go(func() error {
			response, err := http.Get(fmt.Sprintf("http://user%d:secret@%s/api/history/events?where=size%%3E100", i%users, r.HTTP))
			if err != nil {
				return err
			}
			defer response.Body.Close()
			text, err := io.ReadAll(response.Body)
			switch {
			case response.StatusCode == http.StatusOK && strings.Contains(string(text), `"done":true`):
				answered.Add(1)
			case response.StatusCode != http.StatusServiceUnavailable || !strings.Contains(string(text), "too many history queries"):
				return fmt.Errorf("%s: %s", response.Status, text)
			}
			return err
		})
	}
	require.NoError(r.t, all.Wait())
	require.GreaterOrEqual(r.t, answered.Load(), int64(12))
})

// To time all of these deliveries would take more memory than the broker has.
var _ = define("HistoryQueriesOnAHoarder", func(r *rig, s scale) {
	_, messages := r.startHoarding(s)
	r.Crash()
	require.Contains(r.t, r.MustRun("postmortem", "--json"), fmt.Sprintf(`"requeued":%d`, messages))

	refused := r.Run("top", "--queue", "hoard")
	require.NotZero(r.t, refused.Status)
	require.Contains(r.t, refused.Stderr, "needs more memory than the broker has for queries")

	first := r.Log("--type", "publish", "--queue", "hoard", "--until", "20000")[0]
	traced := r.Run("trace", fmt.Sprint(first.Message))
	require.Zero(r.t, traced.Status, traced.Stderr)
	require.Contains(r.t, traced.Stdout, "requeue")
})
