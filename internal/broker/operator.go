package broker

import (
	"fmt"

	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
)

// operatorGrant allows everything.
var operatorGrant = func() *grant {
	given := record.FullGrant("", "")
	patterns, _ := compilePatterns(&given)
	return &grant{given: &given, patterns: patterns}
}()

// detachedChannel returns a channel that has no records and is in no list. Its user is u, or an operator if u is nil.
func (b *Broker) detachedChannel(u *user, v *vhost) *channel {
	if u == nil {
		u = &user{grants: map[string]*grant{v.name: operatorGrant}}
	}
	return &channel{connection: &Connection{user: u, vhost: v, matching: &b.matching}}
}

// Operate is Request for the owner of the data directory, who is not a user and has every permission. It takes one operation
// that declares, binds, purges or deletes, and logs it under the operator's name.
func (b *Broker) Operate(operator, vhost string, op command.Op) (events []event.Event, err error) {
	switch op.(type) {
	case *command.DeclareQueue, *command.PurgeQueue, *command.DeleteQueue, *command.DeclareExchange, *command.DeleteExchange, *command.Bind:
	default:
		return nil, fmt.Errorf("%T %w: it needs a connection", op, ErrInvalid)
	}
	v, err := b.findVHost(vhost)
	if err != nil {
		return nil, err
	}
	ch := b.detachedChannel(nil, v)
	ch.operator, ch.connection.replies = operator, &events
	for {
		// Neither a stop nor the deletion of the virtual host closes this channel, so it checks for them after each wait.
		switch b.awaitSuspended(ch, op); {
		case b.stopping:
			return nil, errShutdown()
		case b.vhosts[vhost] != v:
			return nil, status.Errorf(status.NotFound, "vhost %s not found", vhost)
		}
		switch _, refusal := b.applyOp(ch, op); refusal {
		case nil:
			return events, nil
		case errAgain:
			b.finishMatches(ch.connection)
			b.pause()
		default:
			return nil, refusal
		}
	}
}
