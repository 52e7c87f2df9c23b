package rabbitmq

import (
	"cmp"
	"errors"

	"github.com/spoormq/spoor/internal/auth"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/wal"
)

// users logs that it gives out password hashes, unless the columns leave them out.
func (c *call) users(keep func(*broker.UserInfo) bool) (listing[object], error) {
	var users []broker.UserInfo
	err := c.survey(func(s *broker.Survey) { users = broker.Sorted(wanted(c, s.Users(c.named("user")), keep)) })
	var all []object
	for _, u := range users {
		all = append(all, object{"name": u.Name, "tags": list(u.Tags), "limits": limitsOf(u.Limits)})
	}
	_, named := c.selection().columns["password_hash"]
	withHashes := named || c.selection().columns == nil
	if err == nil && withHashes && len(users) > 0 {
		err = c.do(func(b *broker.Broker) error { b.NoteHashRead(c.named("user"), c.by()); return nil })
	}
	for i := 0; err == nil && i < len(users); i++ {
		var stored []byte
		if stored, err = c.node.Payload(users[i].Credential); errors.Is(err, wal.ErrDamaged) {
			// One user's damaged hash must not hide the others.
			err = nil
			continue
		}
		hash, algorithm := auth.Export(stored)
		if all[i]["hashing_algorithm"] = algorithm; withHashes {
			all[i]["password_hash"] = hash
		}
	}
	return objects(all), err
}

var (
	listUsers, getUser = handlersOf(func(c *call) (listing[object], error) {
		return c.users(func(*broker.UserInfo) bool { return true })
	})
	listUsersWithoutPermissions, _ = handlersOf(func(c *call) (listing[object], error) {
		return c.users(func(u *broker.UserInfo) bool { return len(u.Grants) == 0 })
	})
)

type userBody struct {
	Password     string
	PasswordHash *string `json:"password_hash"`
	Algorithm    string  `json:"hashing_algorithm"`
	Tags         *tags
}

// putUser leaves the password and the tags as they are if the body leaves them out.
func putUser(c *call) (any, error) {
	var body userBody
	if err := c.decode(&body); err != nil {
		return nil, err
	}
	name := c.names["user"]
	var was broker.UserInfo
	err := c.look(func(b *broker.Broker) {
		if users := b.Users(name); users != nil {
			was = users[0]
		}
	})
	if err != nil {
		return nil, err
	}
	hash, err := c.hashFor(&body, was)
	if err != nil {
		return nil, err
	}
	return c.put(func(b *broker.Broker) (bool, error) {
		// What is kept must not undo a change that came while the password was hashed.
		if b.Credential(name) != was.Credential {
			return false, badRequest("user %q was changed meanwhile; try again", name)
		}
		return was.Credential == 0, b.PutUser(name, *cmp.Or(body.Tags, new(tags(was.Tags))), hash, c.by())
	})
}

func (c *call) hashFor(body *userBody, was broker.UserInfo) (hash []byte, err error) {
	switch {
	case body.Password != "" && body.PasswordHash != nil && *body.PasswordHash != "":
		err = errors.New("give either password or password_hash")
	case body.Password != "":
		hash, err = auth.Hash(body.Password)
	case body.PasswordHash != nil:
		hash, err = auth.Import(*body.PasswordHash, body.Algorithm)
	case was.Credential != 0:
		return c.node.Payload(was.Credential)
	default:
		hash = auth.NoPassword()
	}
	if err != nil {
		return nil, badRequest("%v", err)
	}
	return hash, nil
}

func deleteUser(c *call) (any, error) {
	return nil, c.do(func(b *broker.Broker) error { return b.DeleteUser(c.names["user"], c.by()) })
}

// deleteUsers passes over those that do not exist.
func deleteUsers(c *call) (any, error) {
	var body struct{ Users []string }
	if err := c.decode(&body); err != nil {
		return nil, err
	}
	if body.Users == nil {
		return nil, badRequest(`give the names as a list, "users"`)
	}
	return nil, c.do(func(b *broker.Broker) (err error) {
		for _, name := range body.Users {
			if b.Credential(name) != 0 {
				err = errors.Join(err, b.DeleteUser(name, c.by()))
			}
		}
		return err
	})
}

// requireUser fails if the path names a user who does not exist.
func (c *call) requireUser() error {
	return c.do(func(b *broker.Broker) error {
		if name, named := c.names["user"]; named && b.Credential(name) == 0 {
			return errNotFound
		}
		return nil
	})
}
