package republish

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
)

const (
	connectTimeout = 15 * time.Second
	goodbyeTimeout = 2 * time.Second
)

// A link is a connection to another broker, which is cut when its context ends.
type link struct {
	*amqp.Connection
	cut context.CancelFunc
}

func dial(ctx context.Context, url, name string) (*link, error) {
	ctx, cut := context.WithCancel(ctx)
	properties := amqp.NewConnectionProperties()
	properties.SetClientConnectionName(name)
	c, err := amqp.DialConfig(url, amqp.Config{Properties: properties, Dial: func(network, address string) (net.Conn, error) {
		socket, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		// Nothing else ends a write to a broker that has stopped reading.
		context.AfterFunc(ctx, func() { _ = socket.Close() })
		// The library lifts this deadline after its handshake.
		return socket, socket.SetDeadline(time.Now().Add(connectTimeout))
	}})
	if err != nil {
		cut()
		return nil, err
	}
	return &link{c, cut}, nil
}

func (l *link) close() {
	defer time.AfterFunc(goodbyeTimeout, l.cut).Stop()
	_ = l.Close()
	l.cut()
}

// checkRemote logs in to another broker, and looks for queues and exchanges there.
func checkRemote(ctx context.Context, url string, queues, exchanges []string) error {
	public, _ := publicURL(url)
	ctx, cancel := context.WithTimeout(ctx, 2*connectTimeout)
	defer cancel()
	l, err := dial(ctx, url, "spoor replay plan")
	if err != nil {
		return fmt.Errorf("cannot log in to %s: %w; check that it runs, and the URL's host, port, user, password and vhost", public, err)
	}
	defer l.close()
	for i, name := range append(queues[:len(queues):len(queues)], exchanges...) {
		ch, err := l.Channel()
		if err != nil {
			return fmt.Errorf("%s: %w", public, err)
		}
		kind, remedy := "queue", declareQueue
		if i < len(queues) {
			_, err = ch.QueueDeclarePassive(name, false, false, false, false, nil)
		} else {
			kind, remedy, err = "exchange", declareExchange, ch.ExchangeDeclarePassive(name, "direct", false, false, false, false, nil)
		}
		// A user who may not look may still be allowed to publish.
		if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Code == amqp.NotFound {
			return missing(kind, name, "at "+public, remedy)
		}
		_ = ch.Close()
	}
	return nil
}

// remote sends copies to another broker, and takes each off the list once that
// has confirmed it. What was unconfirmed at a crash or a lost connection, one
// batch at most, is sent again. A copy that is refused is sent again later, and
// may so fall behind others of its batch.
type remote struct {
	node   *engine.Node
	number record.Number
	job    *record.ReplayStart
	url    string

	link     *link // nil while there is no connection
	user     string
	channel  *amqp.Channel
	returned chan amqp.Return
	closed   chan *amqp.Error
}

func (r *remote) connect(ctx context.Context) error {
	uri, err := amqp.ParseURI(r.url)
	if err != nil {
		return errURL
	}
	if r.link, err = dial(ctx, r.url, "spoor replay "+r.job.Name); err != nil {
		return err
	}
	if r.channel, err = r.link.Channel(); err != nil {
		return err
	}
	r.user = uri.Username
	// With room for a whole batch, a message's return is here before its confirm is.
	r.returned = r.channel.NotifyReturn(make(chan amqp.Return, batchMessages))
	r.closed = r.channel.NotifyClose(make(chan *amqp.Error, 1))
	return r.channel.Confirm(false)
}

func (r *remote) hangUp() {
	if r.link != nil {
		r.link.close()
		r.link = nil
	}
}

func (r *remote) send(ctx context.Context, batch []parcel) (sent int, err error) {
	if r.link == nil {
		if err := r.connect(ctx); err != nil {
			return 0, r.lost(err)
		}
	}
	trouble := r.publish(ctx, batch)
	for sent < len(batch) && (batch[sent].confirmed || batch[sent].skipped != 0) {
		sent++
	}
	err = r.node.Do(ctx, func(b *broker.Broker) (err error) {
		for passed, n := 0, 0; passed < sent && err == nil; passed += n {
			n, err = passAlike(b, r.number, batch[passed:sent])
		}
		return err
	})
	if err != nil || sent == len(batch) {
		return sent, err
	}
	if _, mayPass := errors.AsType[*hindrance](trouble); !mayPass {
		trouble = targetGone(trouble, batch[sent].original)
	}
	return sent, trouble
}

func (r *remote) lost(cause error) error {
	r.hangUp()
	return &hindrance{fmt.Errorf("no connection to %s: %w", r.job.URL, cause), longestForBroker}
}

// publish sends the parcels that are not done with, and notes the answers in
// them. It returns why any is still not done with, if one is not.
func (r *remote) publish(ctx context.Context, batch []parcel) error {
	var cutShort error
	answers := make([]*amqp.DeferredConfirmation, len(batch))
	for i := 0; i < len(batch) && cutShort == nil; i++ {
		if p := &batch[i]; !p.confirmed && p.skipped == 0 {
			exchange, key, publishing := forRemote(p.copy, r.job.Queue, r.user)
			answers[i], cutShort = r.channel.PublishWithDeferredConfirm(exchange, key, true, false, publishing)
		}
	}
	for i, answer := range answers {
		// A channel that closes answers all that it owes with a refusal.
		if answer != nil {
			batch[i].confirmed, _ = answer.WaitContext(ctx)
		}
	}
	unrouted := r.noteReturns(batch)
	switch {
	case unrouted && r.job.Queue != "":
		return fmt.Errorf("queue %q at %s %w", r.job.Queue, r.job.URL, broker.ErrNotFound)
	case r.channel.IsClosed():
		return r.whyClosed()
	case cutShort != nil:
		return r.lost(cutShort)
	}
	return &hindrance{fmt.Errorf("%s refuses messages, as a full queue does", r.job.URL), longestForRoom}
}

func (r *remote) noteReturns(batch []parcel) (unrouted bool) {
	for len(r.returned) > 0 {
		original, _ := (<-r.returned).Headers[message.CopyOfHeader].(int64)
		for i := range batch {
			if p := &batch[i]; p.original == record.Number(original) {
				if p.confirmed, unrouted = false, true; r.job.Queue == "" {
					p.skipped = record.NoRoute
				}
			}
		}
	}
	return unrouted
}

// whyClosed tells a broker's refusal, which would come again, from a lost connection.
func (r *remote) whyClosed() error {
	cause := <-r.closed
	switch {
	case cause == nil:
		return r.lost(amqp.ErrClosed)
	case cause.Server && cause.Recover:
		return fmt.Errorf("%s answered %d %q", r.job.URL, cause.Code, wire.RedactReply(cause.Reason))
	}
	return r.lost(cause)
}
