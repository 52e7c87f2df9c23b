package broker

import (
	"fmt"
	"slices"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record"
)

func (c *Connection) isVisit() bool { return c.answers != nil }

// Visit carries out commands for a user who has no AMQP connection, with that
// user's rights and under that user's name: it opens a connection and a channel
// for them, and closes both. Limits on connections and channels leave it alone.
//
// It returns the answers, which the caller may pass on once the step is
// committed. A *wire.Error says why the commands from some point on were not
// carried out. Deliveries that the commands do not settle go back.
func (b *Broker) Visit(who record.ConnectionOpen, commands ...Command) (answers []Effect, err error) {
	const id = 1
	client := Client{ConnectionOpen: who, Credential: b.Credential(who.User)}
	if err := b.admitClient(&client); err != nil {
		return nil, err
	}
	c := b.installConnection(b.emit(&who), &who)
	c.task, c.answers = b.tasks.running, &answers
	b.installChannel(b.emit(&record.ChannelOpen{Connection: c.number, Channel: id}), c, id)
	for i := range commands {
		commands[i].Channel = id
		b.handle(c, &commands[i])
		b.flush()
	}
	b.closeConnection(c, closing(record.ConnectionClosed, 0, ""))
	c.task = nil
	// Another task may have closed it while it waited, and has yet to say why.
	b.await(func() bool { return b.connections[c.number] == nil })

	answers = slices.DeleteFunc(answers, func(e Effect) bool {
		switch m := e.Method.(type) {
		case *wire.ChannelClose:
			err = (*wire.Error)(m)
		case *wire.ConnectionClose:
			err = (*wire.Error)(m)
		default:
			return false
		}
		return true
	})
	return answers, err
}

// Disconnect closes a connection at an operator's wish. The client is told the text.
func (b *Broker) Disconnect(connection record.Number, text string, by record.Actor) error {
	c := b.connections[connection]
	if c == nil || c.closed {
		return fmt.Errorf("connection %d %w", connection, ErrNotFound)
	}
	if len(text) > 200 {
		return fmt.Errorf("the reason %w: it may have up to 200 bytes", ErrInvalid)
	}
	err := wire.Errorf(wire.ConnectionForced, "%s", text)
	how := closing(record.Requested, err.Code, err.Text)
	how.By = by
	b.closeConnection(c, how)
	b.send(c, 0, (*wire.ConnectionClose)(err))
	return nil
}
