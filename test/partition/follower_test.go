//go:build partition && linux

package partition

import (
	"math/rand/v2"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// startRound returns an idle cluster of three, whose victim is a follower.
func startRound(t *testing.T, flags ...string) (r *round, leader, follower *harness.Node) {
	c := startCluster(t, 3, flags...)
	leader = c.AwaitStable()
	r = newRound(c, rand.New(rand.NewPCG(0, 0)), aFollower, leader.Address)
	return r, leader, c.Nodes[r.victims[0]]
}

// lock declares a queue that only its connection may use.
func lock(ch *amqp.Channel) error {
	_, err := ch.QueueDeclare("lock", false, false, true, false, nil)
	return err
}

// holdLock takes it on a connection whose heartbeats are missed only after the test's patience has run out.
func (c *cluster) holdLock(through *harness.Node) (ch *amqp.Channel) {
	c.retry("an exclusive queue", func() error {
		conn, err := amqp.DialConfig(url(through.AMQP), amqp.Config{Heartbeat: time.Minute})
		if err != nil {
			return err
		}
		c.t.Cleanup(func() { _ = conn.CloseDeadline(time.Now()) })
		if ch, err = conn.Channel(); err != nil {
			return err
		}
		return lock(ch)
	})
	return ch
}

func TestTheClientsOfASilentFollowerLetGo(t *testing.T) {
	r, leader, follower := startRound(t)
	r.holdLock(follower)
	r.cutOff()
	r.retry("the queue to be free", func() error { return connect(t.Context(), leader.AMQP, lock) })
}

func TestALongTimeoutOutlastsAPause(t *testing.T) {
	r, leader, follower := startRound(t, "--cluster-timeout", "1m")
	ch := r.holdLock(follower)
	r.pause()
	time.Sleep(3500 * time.Millisecond)
	r.mend()
	require.NoError(t, lock(ch))
	// Once its followers had gone, it would wait out its timeout to commit its stop.
	leader.Stop()
}

func TestANodeThatCannotCallItsLeaderIsNotReady(t *testing.T) {
	r, _, follower := startRound(t)
	r.refuseCallsFrom()
	harness.Await(t, "the node to say so", func() bool { return !follower.Ready() })
	r.mend()
	harness.Await(t, "the node to be ready again", follower.Ready)
}
