//go:build limits

package limits

import (
	"fmt"
	"net"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/spoormq/spoor/amqp/wire"
)

// The allowance of 512 MiB holds 10,000 queues with 80,000 bindings, or 6,000 with 100,000.
const scanedQueues, scanedBindings = 10_000, 80_000

var _ = define("ScrapesOfALargeTopology", func(r *rig, s scale) {
	r.Start()
	r.bindAll(r.client(), s.of(scanedQueues), s.of(scanedBindings))
	var scrapers errgroup.Group
	scrapers.SetLimit(3)
	for range s.of(60) {
		scrapers.Go(func() error {
			figures, err := scrape(r.HTTP)
			if got := int(figures["spoor_queues"]); err == nil && got != s.of(scanedQueues)+1 {
				return fmt.Errorf("%d queues", got)
			}
			return err
		})
	}
	require.NoError(r.t, scrapers.Wait())
})

var _ = define("ManyListingsAtOnce", func(r *rig, s scale) {
	queues, bindings := s.of(scanedQueues), s.of(scanedBindings)
	r.Start()
	c := r.client()
	r.bindAll(c, queues, bindings)
	require.NoError(r.t, c.each(queues, func(i int) []byte { return on(1, &wire.BasicConsume{Queue: queueName(i), NoWait: true}) }))

	var all errgroup.Group
	for range 12 {
		// The bystander has a queue and a consumer, and each queue is bound to the default exchange.
		for path, want := range map[string]int{"queues": queues + 1, "consumers": queues + 1, "bindings": bindings + queues + 1, "vhosts": 1} {
			all.Go(func() error {
				var items []struct{}
				if err := get(r.Broker, "/api/"+path, &items); err != nil || len(items) == want {
					return err
				}
				return fmt.Errorf("%d %s", len(items), path)
			})
		}
		for _, path := range []string{"overview", "queues?page=1&sort=messages", "queues/%2F/q0", "connections", "channels", "exchanges"} {
			all.Go(func() error { return get(r.Broker, "/api/"+path, nil) })
		}
		all.Go(func() error {
			var file struct{ Bindings []struct{} }
			if err := get(r.Broker, "/api/definitions", &file); err != nil || len(file.Bindings) == bindings {
				return err
			}
			return fmt.Errorf("%d bindings were exported", len(file.Bindings))
		})
	}
	require.NoError(r.t, all.Wait())
})

var _ = define("ListingsThatNobodyReads", func(r *rig, s scale) {
	r.Start()
	r.MustRunWithInput("secret", "user", "add", "ann", "--tag", "administrator", "--password-stdin")
	r.bindAll(r.client(), s.of(scanedQueues), s.of(scanedBindings))
	for range s.of(500) {
		socket, err := net.Dial("tcp", r.HTTP)
		require.NoError(r.t, err)
		defer socket.Close()
		// This is ann:secret.
		_, err = fmt.Fprint(socket, "GET /api/bindings HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic YW5uOnNlY3JldA==\r\n\r\n")
		require.NoError(r.t, err)
	}
	for range 5 {
		var queues []struct{}
		require.NoError(r.t, get(r.Broker, "/api/queues?columns=name", &queues), "another user")
		require.Len(r.t, queues, s.of(scanedQueues)+1)
	}
})

// Each new connection changes the definitions, which a follower's logins must not pay for.
var _ = define("LoginsOnAFollower", func(r *rig, s scale) {
	r.StartCluster()
	r.bindAll(r.client(), s.of(scanedQueues), s.of(scanedBindings))
	follower := r.cluster.Follower()
	require.NoError(r.t, r.crowd(s.of(300), 8, func(c *client) error {
		defer c.Close()
		var me struct{ Name, Node string }
		if err := get(follower.Broker, "/api/whoami", &me); err != nil || me.Node == "spoor@"+follower.Address {
			return err
		}
		return fmt.Errorf("%s answered", me.Node)
	}))
	require.NoError(r.t, get(follower.Broker, "/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts", nil))
	require.NoError(r.t, get(follower.Broker, "/metrics", nil))
})
