package api

import (
	"context"
	"fmt"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

// SetPowers is the Type of a Change to a user's history permissions. It is logged as a grant.
const SetPowers replay.Type = "set-powers"

// SetTags is the Type of a Change to a user's tags. It is logged as a user-change.
const SetTags replay.Type = "set-tags"

// Change is an operator's change to users, virtual hosts or permissions.
type Change struct {
	// Type is the event that the change is to be logged as.
	Type        replay.Type
	User, VHost string
	Password    string
	Tags        []string
	Rights      replay.Rights
	// Powers are the history permissions, for SetPowers.
	Powers []string
	// Operator is who requests the change.
	Operator string
}

func (c *Change) apply(b *broker.Broker, hash []byte) error {
	by := record.Actor{Operator: c.Operator}
	switch c.Type {
	case replay.VHostAdd:
		return b.AddVHost(c.VHost, by)
	case replay.VHostDelete:
		return b.DeleteVHost(c.VHost, by)
	case replay.UserAdd:
		return b.AddUser(c.User, c.Tags, hash, by)
	case replay.UserChange:
		return b.SetPassword(c.User, hash, by)
	case replay.UserDelete:
		return b.DeleteUser(c.User, by)
	case replay.Grant:
		return b.Grant(record.Grant{User: c.User, VHost: c.VHost, Configure: c.Rights.Configure, Write: c.Rights.Write, Read: c.Rights.Read, By: by})
	case SetPowers:
		powers, err := record.ParsePowers(c.Powers)
		if err != nil {
			return err
		}
		return b.SetPowers(c.User, c.VHost, powers, by)
	case replay.Revoke:
		return b.Revoke(c.User, c.VHost, by)
	}
	return fmt.Errorf("the type of change %q %w", c.Type, broker.ErrInvalid)
}

// setTags keeps the password. The hash is on disk, and a step must not wait for the disk, so it is read between two
// steps.
func (c *Change) setTags(ctx context.Context, n *engine.Engine) error {
	var credential record.Number
	err := n.Do(ctx, func(b *broker.Broker) error {
		if credential = b.Credential(c.User); credential == 0 {
			return fmt.Errorf("user %q %w", c.User, broker.ErrNotFound)
		}
		return nil
	})
	if err != nil {
		return err
	}
	hash, err := n.Payload(credential)
	if err != nil {
		return err
	}
	return n.Do(ctx, func(b *broker.Broker) error {
		if b.Credential(c.User) != credential {
			return fmt.Errorf("user %q was changed by another request; try again", c.User)
		}
		return b.PutUser(c.User, c.Tags, hash, record.Actor{Operator: c.Operator})
	})
}
