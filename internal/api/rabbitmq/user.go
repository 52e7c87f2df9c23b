package rabbitmq

import (
	"cmp"
	"errors"
	"slices"

	"github.com/spoormq/spoor/internal/api/definitions"
	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/auth"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/wal"
)

// users logs a read of the password hashes, unless the selected columns leave them out.
func (req *request) users(keep func(*broker.UserInfo) bool) (listing[object], error) {
	var users []broker.UserInfo
	err := req.scan(func(s *broker.Scan) { users = collect(req, s.Users(req.param("user")), keep) })
	var all []object
	for _, u := range users {
		all = append(all, object{"name": u.Name, "tags": orEmpty(u.Tags), "limits": limitsOf(u.Limits)})
	}
	_, named := req.selection().columns["password_hash"]
	withHashes := named || req.selection().columns == nil
	if err == nil && withHashes && len(users) > 0 {
		err = req.do(func(b *broker.Broker) error { b.NoteHashRead(req.param("user"), req.actor()); return nil })
	}
	for i := 0; err == nil && i < len(users); i++ {
		var stored []byte
		if stored, err = req.engine.Payload(users[i].Credential); errors.Is(err, wal.ErrDamaged) {
			// One user's damaged hash must not hide the others.
			err = nil
			continue
		}
		hash, algorithm := auth.Export(stored)
		if all[i]["hashing_algorithm"] = algorithm; withHashes {
			all[i]["password_hash"] = hash
		}
	}
	l := listingOf(all)
	l.inVHost = func(o object, vhost string) bool {
		i, _ := slices.BinarySearchFunc(users, broker.UserInfo{Name: l.name(o)}, broker.UserInfo.Compare)
		return users[i].Grants[vhost] != nil
	}
	return l, err
}

func findUsers(req *request) (listing[object], error) {
	return req.users(func(*broker.UserInfo) bool { return true })
}

func findUsersWithoutPermissions(req *request) (listing[object], error) {
	return req.users(func(u *broker.UserInfo) bool { return len(u.Grants) == 0 })
}

type userBody struct {
	Password     string
	PasswordHash *string `json:"password_hash"`
	Algorithm    string  `json:"hashing_algorithm"`
	Tags         *definitions.Tags
}

// putUser leaves the password and the tags as they are if the body leaves them out.
func putUser(req *request, body userBody) (any, error) {
	name := req.Params["user"]
	var was broker.UserInfo
	err := req.read(func(b *broker.Broker) {
		if users := b.Users(name); users != nil {
			was = users[0]
		}
	})
	if err != nil {
		return nil, err
	}
	hash, err := req.hashFor(&body, was)
	if err != nil {
		return nil, err
	}
	return req.put(func(b *broker.Broker) (bool, error) {
		// The fields that are kept must not undo a change that was made while the password was being hashed.
		if b.Credential(name) != was.Credential {
			return false, httpport.BadRequest("user %q was changed by another request; try again", name)
		}
		return was.Credential == 0, b.PutUser(name, *cmp.Or(body.Tags, new(definitions.Tags(was.Tags))), hash, req.actor())
	})
}

func (req *request) hashFor(body *userBody, was broker.UserInfo) (hash []byte, err error) {
	switch {
	case body.Password != "" && body.PasswordHash != nil && *body.PasswordHash != "":
		err = errors.New("give either password or password_hash")
	case body.Password != "":
		hash, err = auth.Hash(body.Password)
	case body.PasswordHash != nil:
		hash, err = auth.Import(*body.PasswordHash, body.Algorithm)
	case was.Credential != 0:
		return req.engine.Payload(was.Credential)
	default:
		hash = auth.NoPassword()
	}
	if err != nil {
		return nil, httpport.BadRequest("%v", err)
	}
	return hash, nil
}

func deleteUser(req *request) (any, error) {
	return nil, req.do(func(b *broker.Broker) error { return b.DeleteUser(req.Params["user"], req.actor()) })
}

// deleteUsers skips the users that do not exist.
func deleteUsers(req *request, body struct{ Users []string }) (any, error) {
	if body.Users == nil {
		return nil, httpport.BadRequest(`give the names as a list, "users"`)
	}
	return nil, req.do(func(b *broker.Broker) (err error) {
		for _, name := range body.Users {
			if b.Credential(name) != 0 {
				err = errors.Join(err, b.DeleteUser(name, req.actor()))
			}
		}
		return err
	})
}

// requireUser fails if the path names a user who does not exist.
func (req *request) requireUser() error {
	return req.do(func(b *broker.Broker) error {
		if name, named := req.Params["user"]; named && b.Credential(name) == 0 {
			return httpport.ErrNotFound
		}
		return nil
	})
}
