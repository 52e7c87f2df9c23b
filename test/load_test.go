package test

import (
	"bytes"
	"math/rand/v2"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spoormq/spoor/test/harness"
)

const (
	workQueue = "work"
	// Each transaction publishes the same ids to both of these.
	leftQueue, rightQueue = "left", "right"
)

// observations is what the clients of one round did and saw. They record each
// act before doing it, since a kill may hide whether it took effect.
type observations struct {
	sent, confirmed map[string]bool
	deliveries      map[handle]delivery
	latest          map[string]handle // by consumer
	committed       []string
	committing      map[string][]string // by library: a commit that has no answer yet
}

// A handle identifies a delivery to its client.
type handle struct {
	consumer string
	channel  int
	tag      uint64
}

type delivery struct {
	id                  string
	redelivered, intact bool
	outcome             outcome
}

type outcome int

const (
	acked outcome = iota + 1
	nacked
	kept
)

// A load is a publisher, a consumer and a transacted publisher from each
// library. They run until the broker goes away.
type load struct {
	t       *testing.T
	clients sync.WaitGroup
	// enough is signalled once this many confirms and deliveries, and a commit, have been seen.
	enough chan struct{}
	target int

	mu   sync.Mutex
	seen observations
}

func startLoad(b *broker, round int, random *rand.Rand) *load {
	l := &load{t: b.t, enough: make(chan struct{}, 1), target: 50 + random.IntN(400), seen: observations{
		sent: map[string]bool{}, confirmed: map[string]bool{}, deliveries: map[handle]delivery{},
		latest: map[string]handle{}, committing: map[string][]string{},
	}}
	var clients []func()
	for i, lib := range libraries {
		via := &broker{Broker: b.Broker, t: b.t, library: lib}
		publisher := via.channel()
		publisher.selectConfirms()
		tx := via.channel().transacted()

		conn := via.connect(guest)
		for range (round + i) % 3 { // so that channel numbers differ
			conn.channel()
		}
		ch := conn.channel()
		ch.prefetch(100)
		worker := ch.consume(workQueue, lib.name, nil)
		l.seen.latest[lib.name] = handle{lib.name, ch.number, 0}
		choices := rand.New(rand.NewPCG(random.Uint64(), 0))

		clients = append(clients,
			func() { l.publish(publisher, lib.name, round) },
			func() { l.transact(tx, lib.name, round) },
			func() { l.consume(worker, ch.number, choices) },
		)
	}
	for _, client := range clients {
		l.clients.Go(client)
	}
	return l
}

func (l *load) awaitProgress() {
	l.t.Helper()
	harness.Receive(l.t, "the load to make progress", l.enough)
}

func (l *load) wait() *observations {
	l.clients.Wait()
	return &l.seen
}

func (l *load) note(change func(*observations)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.seen)
	if min(len(l.seen.confirmed), len(l.seen.deliveries)) >= l.target && len(l.seen.committed) > 0 {
		select {
		case l.enough <- struct{}{}:
		default:
		}
	}
}

func bodyOf(id string) []byte { return bytes.Repeat([]byte(id), 1+int(id[len(id)-1])%10*5) }

func loadMessage(id string) amqp.Publishing {
	m := message(id)
	m.Body = bodyOf(id)
	return m
}

// publish keeps a window of unconfirmed messages.
func (l *load) publish(ch *channel, name string, round int) {
	const window = 40
	confirm := func() bool {
		c, ok := <-ch.confirms
		if ok && !c.Ack {
			l.t.Errorf("%s: publish %d was nacked", name, c.DeliveryTag)
		} else if ok {
			l.note(func(o *observations) { o.confirmed[loadID(name, round, int(c.DeliveryTag))] = true })
		}
		return ok
	}
	for n := 1; n <= window || confirm(); n++ {
		id := loadID(name, round, n)
		l.note(func(o *observations) { o.sent[id] = true })
		if ch.Publish("", workQueue, false, false, loadMessage(id)) != nil {
			break
		}
	}
	for open := true; open; {
		open = confirm()
	}
}

// consume acks most messages, requeues some, and keeps a few until the kill.
func (l *load) consume(c consumer, channel int, random *rand.Rand) {
	holding := 0
	for d := range c.deliveries {
		result := acked
		switch choice := random.IntN(20); {
		case choice == 0:
			result = nacked
		case choice == 1 && holding < 10:
			result = kept
			holding++
		}
		at := handle{d.ConsumerTag, channel, d.DeliveryTag}
		l.note(func(o *observations) {
			o.deliveries[at] = delivery{d.MessageId, d.Redelivered, bytes.Equal(d.Body, bodyOf(d.MessageId)), result}
			o.latest[at.consumer] = at
		})
		// An error here is the kill, which also ends the loop.
		switch result {
		case acked:
			_ = d.Ack(false)
		case nacked:
			_ = d.Nack(false, true)
		}
	}
}

// transact commits batches of three, and rolls back every fourth.
func (l *load) transact(tx *channel, name string, round int) {
	for n := 0; ; n += 3 {
		batch := []string{loadID(name, round, n), loadID(name, round, n+1), loadID(name, round, n+2)}
		for _, queue := range []string{leftQueue, rightQueue} {
			for _, id := range batch {
				if tx.Publish("", queue, false, false, loadMessage(id)) != nil {
					return
				}
			}
		}
		if n%4 == 3 {
			if tx.TxRollback() != nil {
				return
			}
			continue
		}
		l.note(func(o *observations) { o.committing[name] = batch })
		if tx.TxCommit() != nil {
			return
		}
		l.note(func(o *observations) {
			o.committed = append(o.committed, batch...)
			delete(o.committing, name)
		})
	}
}
