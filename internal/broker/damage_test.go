package broker

import (
	"bytes"
	"strconv"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/stretchr/testify/assert"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/record"
)

// damage tells the broker that the payloads with this text cannot be read.
func (r *rig) damage(text string) {
	known := roaring64.New()
	for n, payload := range r.payloads {
		if bytes.Contains(payload, []byte(text)) {
			known.Add(uint64(n))
		}
	}
	r.step(func() { r.broker.SetDamaged(known) })
}

func (r *rig) damagedIn(queue string) uint64 { return r.broker.Queues("/", queue)[0].Damaged }

func TestWhatReachesADamagedMessageParksIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.play("queue mortal x-message-ttl=10", "queue short x-max-length=1", "queue dead",
		"queue dying x-message-ttl=10 x-dead-letter-exchange= x-dead-letter-routing-key=dead",
		"publish bad1 key=mortal", "publish a key=mortal", "publish bad2 key=short", "publish bad3 key=dying", "publish b key=dying")
	r.damage("bad")
	assert.Equal(t, "mortal\nshort ready=[c]\ndead ready=[b(expired from dying ×1)]\ndying", r.play("publish c key=short", "wait 20", "show"))
	for _, queue := range []string{"mortal", "short", "dying"} {
		assert.Equal(t, uint64(1), r.damagedIn(queue), queue)
	}
}

func TestFormat1PassesOverADamagedMessageUntilItCanParkIt(t *testing.T) {
	t.Parallel()
	r := newFormat1Rig(t)
	r.play("queue jobs", "publish bad key=jobs", "publish a key=jobs", "publish b key=jobs")
	r.damage("bad")
	assert.Equal(t, "get a tag=1\ndeliver b to=c tag=2\njobs ready=[bad] unacked=[a b]", r.play("get jobs", "consume jobs tag=c", "wait 5000", "show"))
	for _, stored := range r.records {
		decoded, _ := record.Decode(stored.Body)
		assert.IsNotType(t, &record.Park{}, decoded)
	}

	r.step(r.broker.Upgrade)
	assert.Equal(t, "jobs unacked=[a b]", r.play("wait 5000", "show"))
	assert.Equal(t, uint64(1), r.damagedIn("jobs"))
}

func TestADamagedGetIsAnsweredInOrderWhileADeletionIsUnderWay(t *testing.T) {
	t.Parallel()
	for deleteOn, want := range map[uint16]struct {
		empty bool
		seen  []string
	}{1: {empty: true}, 2: {seen: []string{"get a tag=2"}}} {
		r := slicedRig(t, "queue jobs", "publish bad,a key=jobs")
		c := r.client("getter")
		c.send(1, request{Method: &wire.QueueDeclare{Queue: "wide", Durable: true}})
		for i := range 20 {
			c.send(1, request{Method: &wire.QueueBind{Queue: "wide", Exchange: "amq.direct", RoutingKey: strconv.Itoa(i)}})
		}
		q := r.broker.vhosts["/"].queues["jobs"]
		bad, _ := first(q.indexed.Ready(0))
		unsent := event.Event{Channel: inOrder(c.connection.channels)[0].id, Body: event.Got{}, Content: q.content(&bad, false)}
		unsent.Tag = 1
		c.send(1, request{Method: &wire.BasicGet{Queue: "jobs"}})
		c.send(deleteOn, request{Method: &wire.QueueDelete{Queue: "wide"}})
		r.requireUnfinished()

		r.damage("bad")
		r.seen = nil
		r.step(func() { assert.Equal(t, want.empty, r.broker.ParkUnsent(c.connection, &unsent)) })
		c.send(1, request{Method: &wire.ChannelClose{}})
		r.wait(10)
		assert.Equal(t, want.seen, r.seen, "with the deletion on channel %d", deleteOn)
	}
}
