package broker

import (
	"cmp"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/text/pattern"
)

// CreditWindow is the cost of the deliveries that may be on their way to one
// connection. It keeps a consumer with no prefetch limit from taking more than
// its socket does.
const CreditWindow = 4 << 20

// deliveryCost is what a delivery costs besides its body.
const deliveryCost = 512

// Client is a client that has logged in.
type Client struct {
	record.ConnectionOpen
	// Credential is the user record whose password it gave.
	Credential record.Number
	ChannelMax int
	// CancelNotify means that it wants to be told when the broker ends a consumer.
	CancelNotify bool
	// BlockNotify means that it wants to be told when its publishing is blocked.
	BlockNotify bool
	Outbox      Outbox
	Link
}

// Link is what monitoring shows of a connection besides its record.
type Link struct {
	// Local is the address that the client reached.
	Local, Mechanism string
	// TLS is the protocol's version, or empty.
	TLS                 string
	Heartbeat, FrameMax int
	// Properties are those that the client gave of itself.
	Properties record.Arguments
}

// Connection is the broker's side of a client's connection.
type Connection struct {
	number       record.Number
	vhost        *vhost
	user         *user
	outbox       Outbox
	channelMax   int
	cancelNotify bool
	blockNotify  bool
	closed       bool
	opened       *record.ConnectionOpen
	since        record.Time
	link         Link
	blocked      bool
	// outruns means that it has published to a lagging queue.
	outruns bool
	// lacksPages says that its next command has asked for pages of the index.
	lacksPages bool
	// task is the one that carries out its latest command, until that is done.
	task *task
	// matching is the broker's, and slow is nil unless that has not been enough for the command under way.
	matching *pattern.Brief
	slow     *slowMatches
	// answers takes the effects of a visit, which has no outbox.
	answers *[]Effect

	channels map[uint16]*channel
	// owned has its exclusive queues.
	owned  map[record.Number]*queue
	credit int
	// starved has the consumers that wait for credit.
	starved []*consumer
	// staged is the size of its open transactions, and consumerWeight that of its consumers.
	staged, consumerWeight int
}

// Connect answers a connection.open. A connection that is refused is closed
// like any other, through its outbox.
func (b *Broker) Connect(client Client) *Connection {
	err := b.admitClient(&client)
	if err == nil {
		err = b.checkConnectionLimits(b.users[client.User], b.vhosts[client.VHost])
	}
	if err != nil {
		err.Class, err.Method = (*wire.ConnectionOpen)(nil).ID()
		c := &Connection{outbox: client.Outbox, closed: true}
		b.send(c, 0, (*wire.ConnectionClose)(err))
		return c
	}
	opened := client.ConnectionOpen
	c := b.installConnection(b.emit(&opened), &opened)
	c.outbox, c.channelMax, c.link = client.Outbox, client.ChannelMax, client.Link
	c.cancelNotify, c.blockNotify = client.CancelNotify, client.BlockNotify
	b.send(c, 0, &wire.ConnectionOpenOk{})
	return c
}

func (b *Broker) admitClient(client *Client) *wire.Error {
	switch u := b.users[client.User]; {
	case b.stopping:
		return errShutdown()
	case u == nil || u.number != client.Credential:
		return wire.Errorf(wire.AccessRefused, "user '%s' was changed or deleted during the login", client.User)
	case b.vhosts[client.VHost] == nil:
		return wire.Errorf(wire.NotAllowed, "vhost %s not found", client.VHost)
	case u.grants[client.VHost] == nil:
		return wire.Errorf(wire.NotAllowed, "access to vhost '%s' refused for user '%s'", client.VHost, client.User)
	}
	return nil
}

func (b *Broker) installConnection(n record.Number, r *record.ConnectionOpen) *Connection {
	c := &Connection{
		number: n, opened: r, since: b.now, credit: CreditWindow, matching: &b.matching,
		// A salvage may have lost the virtual host or the user of an earlier run's connection.
		vhost: cmp.Or(b.vhosts[r.VHost], &vhost{}), user: cmp.Or(b.users[r.User], &user{}),
		channels: map[uint16]*channel{}, owned: map[record.Number]*queue{},
	}
	b.connections[n] = c
	c.vhost.connections++
	c.user.connections++
	return c
}

// Handle carries out a client's commands, in order. Once the step is spent it returns the rest for
// another, so that other clients get their turn. While c is Busy it returns all of them.
func (b *Broker) Handle(c *Connection, commands []Command) (rest []Command) {
	for i := 0; i < len(commands); i++ {
		if c.task != nil || i > 0 && b.spent() {
			return commands[i:]
		}
		// What follows from a run of publishes and acks is done once, after it.
		switch command := &commands[i]; command.Method.(type) {
		case *wire.BasicPublish:
			if err := b.execute(c, command); err == errAgain {
				// The caller may use the command's memory again while it waits.
				b.runCommand(c, Command{Channel: command.Channel, Method: new(*command.Method.(*wire.BasicPublish)), Message: new(*command.Message)})
			} else if err == errLacksPages {
				return commands[i:]
			} else if err != nil {
				id, m := command.Channel, command.Method
				b.runFor(c, func() { b.fail(c, id, m, err) })
			}
		case *wire.BasicAck:
			if n := b.ackRun(c, commands[i:]); n > 0 {
				i += n - 1
			} else {
				b.runCommand(c, *command)
			}
		default:
			b.flush()
			b.log.EndCommand()
			b.runCommand(c, *command)
			b.flush()
		}
		b.log.EndCommand()
	}
	return nil
}

// Busy returns nil, or else a channel that is closed when c's unfinished command is done.
func (c *Connection) Busy() <-chan struct{} {
	if c.task == nil {
		return nil
	}
	return c.task.done
}

func (b *Broker) runCommand(c *Connection, command Command) {
	b.runFor(c, func() { b.handle(c, &command) })
}

// runFor runs f as a task that c's further commands wait for.
func (b *Broker) runFor(c *Connection, f func()) {
	b.Run(func() {
		c.task = b.tasks.running
		f()
		c.task = nil
	})
}

func (b *Broker) handle(c *Connection, command *Command) {
	if m, ok := command.Method.(*wire.ConnectionClose); ok && command.Channel == 0 {
		b.closeConnection(c, closing(record.ConnectionClosed, m.Code, m.Text))
		b.send(c, 0, &wire.ConnectionCloseOk{})
	} else if err := b.execute(c, command); err != nil {
		b.fail(c, command.Channel, command.Method, err)
	}
}

func (b *Broker) execute(c *Connection, command *Command) *wire.Error {
	switch ch := c.channels[command.Channel]; {
	case c.closed:
		return nil
	case command.Err != nil && command.Err.ClosesConnection():
		return command.Err
	case command.Channel == 0:
		return b.handleOnConnection(c, command.Method)
	case ch == nil:
		return b.openChannel(c, command)
	case ch.closing:
		b.handleWhileClosing(ch, command.Method)
		return nil
	case command.Err != nil:
		return command.Err
	default:
		return b.handleInTurn(ch, command)
	}
}

// fail closes a channel, or its connection, for a client's mistake in method m.
func (b *Broker) fail(c *Connection, channel uint16, m wire.Method, err *wire.Error) {
	if m != nil {
		err.Class, err.Method = m.ID()
	}
	// The publishes before the mistake are still confirmed.
	b.flush()
	if err.ClosesConnection() {
		b.refuse(c, record.ConnectionFailed, err)
	} else {
		b.failChannel(c.channels[channel], record.ChannelFailed, err)
	}
}

func (b *Broker) handleOnConnection(c *Connection, m wire.Method) *wire.Error {
	if _, ok := m.(*wire.ConnectionUpdateSecret); ok {
		// A password does not expire, so there is nothing to renew.
		b.send(c, 0, &wire.ConnectionUpdateSecretOk{})
		return nil
	}
	return wire.Errorf(wire.ChannelError, "unexpected %s on channel 0", wire.MethodName(m))
}

// Credit gives back the cost of deliveries that have been written.
func (b *Broker) Credit(c *Connection, cost int) {
	if c.credit += cost; c.credit > 0 {
		b.resumeAll(&c.starved)
	}
}

// SetBlocked tells a client why its publish has to wait, or with "" that it no longer does.
func (b *Broker) SetBlocked(c *Connection, reason string) {
	switch c.blocked = reason != ""; {
	case c.closed || !c.blockNotify:
	case reason != "":
		b.send(c, 0, &wire.ConnectionBlocked{Reason: reason})
	default:
		b.send(c, 0, &wire.ConnectionUnblocked{})
	}
}
