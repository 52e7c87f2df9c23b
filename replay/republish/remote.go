package republish

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
)

const (
	connectTimeout = 15 * time.Second
	closeTimeout   = 2 * time.Second
)

// remoteConn is a connection to another broker. Its socket is closed when its context ends.
type remoteConn struct {
	*amqp.Connection
	abort context.CancelFunc
}

func dial(ctx context.Context, url, name string) (*remoteConn, error) {
	ctx, abort := context.WithCancel(ctx)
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
		abort()
		return nil, err
	}
	return &remoteConn{c, abort}, nil
}

func (l *remoteConn) close() {
	defer time.AfterFunc(closeTimeout, l.abort).Stop()
	_ = l.Close()
	l.abort()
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
		// A user who may not declare passively may still be allowed to publish.
		if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Code == amqp.NotFound {
			return missing(kind, name, "at "+public, remedy)
		}
		_ = ch.Close()
	}
	return nil
}

// remoteSender sends copies to another broker, and takes each off the job's list once that broker has confirmed it. After a crash or a
// lost connection the unconfirmed copies, one batch at most, are sent again. A nacked copy is sent again later, and so may arrive
// after others of its batch.
type remoteSender struct {
	*worker
	url string

	conn     *remoteConn // nil while there is no connection
	user     string
	channel  *amqp.Channel
	returned chan amqp.Return
	closed   chan *amqp.Error
}

func (r *remoteSender) connect(ctx context.Context) error {
	uri, err := amqp.ParseURI(r.url)
	if err != nil {
		return errURL
	}
	if r.conn, err = dial(ctx, r.url, "spoor replay "+r.job.Name); err != nil {
		return err
	}
	if r.channel, err = r.conn.Channel(); err != nil {
		return err
	}
	r.user = uri.Username
	// With room for a whole batch, a message's return arrives here before its confirm.
	r.returned = r.channel.NotifyReturn(make(chan amqp.Return, batchMessages))
	r.closed = r.channel.NotifyClose(make(chan *amqp.Error, 1))
	return r.channel.Confirm(false)
}

func (r *remoteSender) disconnect() {
	if r.conn != nil {
		r.conn.close()
		r.conn = nil
	}
}

func (r *remoteSender) send(ctx context.Context, batch []outgoing) (sent int, err error) {
	if r.conn == nil {
		if err := r.connect(ctx); err != nil {
			return 0, r.lost(err)
		}
	}
	failure := r.publish(ctx, batch)
	for sent < len(batch) && (batch[sent].confirmed || batch[sent].skipped != 0) {
		sent++
	}
	err = r.engine.Do(ctx, func(b *broker.Broker) (err error) {
		for passed, n := 0, 0; passed < sent && err == nil; passed += n {
			n, err = advanceJob(b, r.number, batch[passed:sent])
		}
		return err
	})
	if err != nil || sent == len(batch) {
		return sent, err
	}
	if _, retryable := errors.AsType[*retryableError](failure); !retryable {
		failure = targetGone(failure, batch[sent].original)
	}
	return sent, failure
}

func (r *remoteSender) lost(cause error) error {
	r.disconnect()
	return &retryableError{fmt.Errorf("no connection to %s: %w", r.job.URL, cause), maxBackoffDisconnected}
}

// publish sends the messages that are neither confirmed nor skipped, and marks them with the results. Its error explains any that
// remain, and means nothing if none do.
func (r *remoteSender) publish(ctx context.Context, batch []outgoing) error {
	var publishErr error
	confirms := make([]*amqp.DeferredConfirmation, len(batch))
	for i := 0; i < len(batch) && publishErr == nil; i++ {
		if p := &batch[i]; !p.confirmed && p.skipped == 0 {
			exchange, key, publishing := forRemote(p.copy, r.job.Queue, r.user)
			confirms[i], publishErr = r.channel.PublishWithDeferredConfirm(exchange, key, true, false, publishing)
		}
	}
	for i, confirm := range confirms {
		// When a channel closes, the library reports all its outstanding confirms as nacks.
		if confirm != nil {
			batch[i].confirmed, _ = confirm.WaitContext(ctx)
		}
	}
	unrouted := r.noteReturns(batch)
	switch {
	case unrouted && r.job.Queue != "":
		return fmt.Errorf("queue %q at %s %w", r.job.Queue, r.job.URL, broker.ErrNotFound)
	case r.channel.IsClosed():
		return r.whyClosed()
	case publishErr != nil:
		return r.lost(publishErr)
	}
	return &retryableError{fmt.Errorf("%s refuses messages, as a full queue does", r.job.URL), maxBackoffQueueFull}
}

func (r *remoteSender) noteReturns(batch []outgoing) (unrouted bool) {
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

// whyClosed distinguishes a channel error, which a retry would only repeat, from a lost connection.
func (r *remoteSender) whyClosed() error {
	cause := <-r.closed
	switch {
	case cause == nil:
		return r.lost(amqp.ErrClosed)
	case cause.Server && cause.Recover:
		return fmt.Errorf("%s answered %d %q", r.job.URL, cause.Code, status.Redact(cause.Reason))
	}
	return r.lost(cause)
}
