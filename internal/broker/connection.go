package broker

import (
	"cmp"

	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/text/pattern"
)

// Client is a client that has logged in. Its Outbox gets the connection's events.
type Client struct {
	record.ConnectionOpen
	// Credential is the user record whose password it gave.
	Credential record.Number
	Outbox     event.Outbox
	Transport
}

// Transport is what monitoring shows of a connection besides its record. The front end fills in what applies.
type Transport struct {
	// Local is the address that the client reached.
	Local, Mechanism string
	// TLS is the protocol's version, or empty.
	TLS                             string
	Heartbeat, FrameMax, ChannelMax int
	// Properties are those that the client gave of itself.
	Properties record.Arguments
}

// Connection is the broker's side of a client's connection.
type Connection struct {
	// Pipeline is the engine's, within a step.
	Pipeline Pipeline
	// Committed is the last record that was committed when its present commands arrived. The engine sets it, within a step.
	Committed record.Number

	number    record.Number
	vhost     *vhost
	user      *user
	outbox    event.Outbox
	closed    bool
	opened    *record.ConnectionOpen
	since     record.Time
	transport Transport
	logFormat uint32
	blocked   bool
	// outruns means that it has published to a queue whose consumers are falling behind.
	outruns bool
	// lacksPages means that its next command is waiting for pages of the index to be read.
	lacksPages bool
	// task carries out its latest command, and is nil once that is done.
	task *task
	// matching is the step's time budget for patterns. slow is nil unless the present command has exceeded that.
	matching *pattern.ShortBudget
	slow     *slowMatches
	// replies takes the events of a Request, which has no outbox.
	replies *[]event.Event

	channels map[command.ChannelID]*channel
	// owned has its exclusive queues.
	owned  map[record.Number]*queue
	credit int
	// holding sums up its unacked deliveries.
	holding holding
	// awaitingCredit has the consumers that wait for the connection's credit.
	awaitingCredit []*consumer
	// staged is the size of its open transactions, and consumerWeight that of its consumers.
	staged, consumerWeight int
}

// Connect opens a connection, and sends it event.Connected. One that is refused gets event.Failed.
func (b *Broker) Connect(client Client) *Connection {
	err := b.admitClient(&client)
	if err == nil {
		err = b.checkConnectionLimits(b.users[client.User], b.vhosts[client.VHost])
	}
	if err != nil {
		c := &Connection{outbox: client.Outbox, closed: true}
		b.send(c, event.Event{Body: event.Failed{Err: err}})
		return c
	}
	opened := client.ConnectionOpen
	c := b.installConnection(b.emit(&opened), &opened)
	c.outbox, c.transport, c.logFormat = client.Outbox, client.Transport, b.state.Format()
	b.send(c, event.Event{Body: event.Connected{}})
	return c
}

func (b *Broker) admitClient(client *Client) *status.Error {
	switch u := b.users[client.User]; {
	case b.stopping:
		return errShutdown()
	case u == nil || u.number != client.Credential:
		return status.Errorf(status.AccessRefused, "user '%s' was changed or deleted during the login", client.User)
	case b.vhosts[client.VHost] == nil:
		return status.Errorf(status.NotAllowed, "vhost %s not found", client.VHost)
	case u.grants[client.VHost] == nil:
		return status.Errorf(status.NotAllowed, "access to vhost '%s' refused for user '%s'", client.VHost, client.User)
	}
	return nil
}

// LogFormat returns the log's format when the connection was opened. It may be called outside a step.
func (c *Connection) LogFormat() uint32 { return c.logFormat }

func (b *Broker) installConnection(n record.Number, r *record.ConnectionOpen) *Connection {
	c := &Connection{
		number: n, opened: r, since: b.now, credit: event.CreditWindow, matching: &b.matching,
		// A salvage may have lost the virtual host or the user of an earlier run's connection.
		vhost: cmp.Or(b.vhosts[r.VHost], &vhost{}), user: cmp.Or(b.users[r.User], &user{}),
		channels: map[command.ChannelID]*channel{}, owned: map[record.Number]*queue{},
	}
	b.connections[n] = c
	c.vhost.connections++
	c.user.connections++
	return c
}

// send adds an event for c to those of the step. A connection of an earlier run gets none.
func (b *Broker) send(c *Connection, e event.Event) {
	if e.To = c.outbox; e.To != nil {
		b.events = append(b.events, e)
	} else if c.isRequest() {
		*c.replies = append(*c.replies, e)
	}
}

// Credit gives back the cost of deliveries that have been written.
func (b *Broker) Credit(c *Connection, cost int) {
	if c.credit += cost; c.credit > 0 {
		b.resumeAll(&c.awaitingCredit)
	}
}

// SetBlocked tells a client why its publishes have to wait, or with "" that they no longer do.
func (b *Broker) SetBlocked(c *Connection, reason string) {
	if c.blocked = reason != ""; !c.closed {
		b.send(c, event.Event{Body: event.Blocked{Reason: reason}})
	}
}
