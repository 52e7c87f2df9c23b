package broker

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/text/pattern"
)

// What an operator's request can run into.
var (
	ErrExists   = errors.New("already exists")
	ErrNotFound = errors.New("does not exist")
	ErrInvalid  = errors.New("is not valid")
)

type user struct {
	number record.Number
	name   string
	tags   []string
	grants map[string]*grant // by virtual host
	// These count what it has open.
	connections, channels int
}

type right int

const (
	configure right = iota
	write
	read
)

func (r right) String() string { return [...]string{"configure", "write", "read"}[r] }

// A grant never changes: a new one takes its place.
type grant struct {
	number   record.Number
	given    *record.Grant
	patterns rightPatterns
}

// rightPatterns are by right.
type rightPatterns [3]*pattern.Pattern

func (all rightPatterns) backtrack() bool {
	return slices.ContainsFunc(all[:], (*pattern.Pattern).Backtracks)
}

// errRefused gives the reason if a match ran out of time, which grants nothing, or errAgain if it is to get more.
func errRefused(r right, what, user string, matchErr error) *status.Error {
	if errors.Is(matchErr, pattern.ErrSlow) {
		return errAgain
	}
	var reason string
	if matchErr != nil {
		reason = ": " + matchErr.Error()
	}
	return status.Errorf(status.AccessRefused, "%s access to %s refused for user '%s'%s", r, what, user, reason)
}

// permit checks that the channel's user has a right to a queue or an exchange.
func (ch *channel) permit(r right, kind, name string) *status.Error {
	c := ch.connection
	if kind == "exchange" && name == "" {
		name = "amq.default"
	}
	matched, err := c.match(c.user.grants[c.vhost.name].patterns[r], name)
	if matched {
		return nil
	}
	return errRefused(r, c.vhost.describe(kind, name), c.user.name, err)
}

func checkName(kind, name string) error {
	if name == "" || len(name) > 255 || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("the %s %q %w: use 1 to 255 bytes of UTF-8 with no control characters", kind, name, ErrInvalid)
	}
	return nil
}

// Credential returns the record whose payload is a user's password hash, or 0.
// It may be called outside a step.
func (b *Broker) Credential(name string) record.Number {
	if u := b.users[name]; u != nil {
		return u.number
	}
	return 0
}

// AddUser adds a user, who has no rights yet.
func (b *Broker) AddUser(name string, tags []string, passwordHash []byte, by record.Actor) error {
	if b.users[name] != nil {
		return fmt.Errorf("user %q %w", name, ErrExists)
	}
	return b.PutUser(name, tags, passwordHash, by)
}

// PutUser adds a user, or gives one new tags and a new password hash. Open connections stay open.
func (b *Broker) PutUser(name string, tags []string, passwordHash []byte, by record.Actor) error {
	err := checkUser(name, tags)
	if err == nil {
		b.setUser(name, tags, passwordHash, by)
	}
	return err
}

func checkUser(name string, tags []string) error {
	err := checkName("user name", name)
	for _, tag := range tags {
		err = errors.Join(err, checkName("tag", tag))
	}
	return err
}

// SetPassword changes a user's password. Open connections stay open.
func (b *Broker) SetPassword(name string, passwordHash []byte, by record.Actor) error {
	u, err := b.findUser(name)
	if err == nil {
		b.setUser(name, u.tags, passwordHash, by)
	}
	return err
}

func (b *Broker) findUser(name string) (*user, error) {
	if u := b.users[name]; u != nil {
		return u, nil
	}
	return nil, fmt.Errorf("user %q %w", name, ErrNotFound)
}

func (b *Broker) setUser(name string, tags []string, passwordHash []byte, by record.Actor) {
	r := &record.UserSet{Name: name, Tags: slices.Clone(tags), Hash: sha256.Sum256(passwordHash), Replaces: b.Credential(name), By: by}
	b.installUser(b.emitWithPayload(r, passwordHash), r)
}

func (b *Broker) installUser(n record.Number, r *record.UserSet) {
	u := b.users[r.Name]
	if u == nil {
		u = &user{name: r.Name, grants: map[string]*grant{}}
		b.users[r.Name] = u
	}
	u.number, u.tags = n, r.Tags
}

// DeleteUser deletes a user, and closes the user's connections.
func (b *Broker) DeleteUser(name string, by record.Actor) error {
	u, err := b.findUser(name)
	if err != nil {
		return err
	}
	b.atomically(func() {
		for _, vhost := range slices.Sorted(maps.Keys(u.grants)) {
			b.revoke(u, vhost, record.AccessRevoked, by)
		}
		b.clearParameters(func(k ParameterKey) bool { return k.User() == name }, record.AccessRevoked, by)
	})
	b.emit(&record.UserDelete{End: record.End{Of: u.number, Reason: record.Requested, By: by}})
	delete(b.users, name)
	b.refuseAll(func(c *Connection) bool { return c.user == u }, record.AccessRevoked, errForced("user '%s' is deleted", name))
	return nil
}

// Grant sets a user's rights in a virtual host. It holds at once: a consumer
// that may no longer read its queue is cancelled. The powers stay as they were.
func (b *Broker) Grant(r record.Grant) error {
	r.Powers = 0
	if u := b.users[r.User]; u != nil && u.grants[r.VHost] != nil {
		r.Powers = u.grants[r.VHost].given.Powers
	}
	return b.GrantAll(r)
}

// GrantAll is Grant, and sets the powers too.
func (b *Broker) GrantAll(r record.Grant) error {
	if _, _, err := b.findUserAndVHost(r.User, r.VHost); err != nil {
		return err
	}
	patterns, err := b.checkGrant(&r)
	if err == nil {
		b.putGrant(&r, patterns)
	}
	return err
}

// putGrant is GrantAll for a grant that has been checked.
func (b *Broker) putGrant(r *record.Grant, patterns rightPatterns) {
	b.logGrant(r, patterns)
	if u := b.users[r.User]; u.connections > 0 {
		b.cancelRevoked(u, b.vhosts[r.VHost])
	}
}

// cancelRevoked cancels a user's consumers whose queues the latest grant does not let them read.
// Those whose match is slow get nothing until a task of their own has the answer.
func (b *Broker) cancelRevoked(u *user, v *vhost) {
	g := u.grants[v.name]
	revoked, undecided := map[record.Number]*consumer{}, map[record.Number]*consumer{}
	for n, c := range b.consumers {
		if on := c.channel.connection; on.user != u || on.vhost != v || c.queue == nil || c.revoked {
			continue
		}
		if allowed, err := b.matching.Match(g.patterns[read], c.queue.name); err != nil {
			undecided[n] = c
			c.doubts++
		} else if !allowed {
			revoked[n], c.revoked = c, true
		}
	}
	if len(undecided) > 0 {
		b.Run(func() { b.decideRevoked(g.patterns[read], undecided) })
	}
	for c := range inSlices(b, revoked) {
		if !c.cancelled {
			b.cancelAndNotify(c, record.AccessRevoked)
		}
	}
}

func (b *Broker) decideRevoked(p *pattern.Pattern, undecided map[record.Number]*consumer) {
	allowed := map[*queue]bool{}
	b.offload(func() {
		var budget pattern.Budget
		for _, c := range inOrder(undecided) {
			if _, known := allowed[c.queue]; !known {
				allowed[c.queue], _ = budget.Match(p, c.queue.name)
			}
		}
	})
	for c := range inSlices(b, undecided) {
		if c.doubts--; allowed[c.queue] {
			b.resume(c)
		} else if !c.cancelled {
			b.cancelAndNotify(c, record.AccessRevoked)
		}
	}
}

// SetPowers sets what a user may do with the past of a virtual host that the user has access to.
func (b *Broker) SetPowers(userName, vhostName string, powers record.Powers, by record.Actor) error {
	u, v, err := b.findGrant(userName, vhostName)
	if err == nil {
		r := *u.grants[v.name].given
		r.Powers, r.By = powers&record.AllPowers, by
		b.setGrant(&r)
	}
	return err
}

func (b *Broker) findGrant(userName, vhostName string) (*user, *vhost, error) {
	u, v, err := b.findUserAndVHost(userName, vhostName)
	if err == nil && u.grants[vhostName] == nil {
		err = fmt.Errorf("a grant to user %q in vhost %q %w", userName, vhostName, ErrNotFound)
	}
	return u, v, err
}

func (b *Broker) findUserAndVHost(userName, vhostName string) (*user, *vhost, error) {
	u, userErr := b.findUser(userName)
	v, vhostErr := b.findVHost(vhostName)
	return u, v, errors.Join(userErr, vhostErr)
}

func (b *Broker) checkGrant(r *record.Grant) (rightPatterns, error) {
	patterns, err := compilePatterns(r)
	if err == nil && patterns.backtrack() && b.awaitsUpgrade() {
		return patterns, fmt.Errorf("the permission %w: %w", ErrInvalid, errBacktracksTooEarly)
	}
	return patterns, err
}

func compilePatterns(r *record.Grant) (patterns rightPatterns, err error) {
	for i, text := range [...]string{configure: r.Configure, write: r.Write, read: r.Read} {
		// As in RabbitMQ, an empty pattern grants nothing.
		if patterns[i], err = pattern.Compile(cmp.Or(text, "^$")); err != nil {
			return patterns, fmt.Errorf("the %s pattern %w: %w", right(i), ErrInvalid, err)
		}
	}
	return patterns, nil
}

func (b *Broker) setGrant(r *record.Grant) {
	patterns, _ := compilePatterns(r)
	b.logGrant(r, patterns)
}

func (b *Broker) logGrant(r *record.Grant, patterns rightPatterns) {
	grants := b.users[r.User].grants
	if r.Replaces = 0; grants[r.VHost] != nil {
		r.Replaces = grants[r.VHost].number
	}
	grants[r.VHost] = &grant{number: b.emit(r), given: r, patterns: patterns}
}

func (b *Broker) installGrant(n record.Number, r *record.Grant) {
	patterns, _ := compilePatterns(r)
	b.users[r.User].grants[r.VHost] = &grant{number: n, given: r, patterns: patterns}
}

// Revoke takes away a user's rights in a virtual host, and closes the user's
// connections to it.
func (b *Broker) Revoke(userName, vhostName string, by record.Actor) error {
	u, v, err := b.findGrant(userName, vhostName)
	if err != nil {
		return err
	}
	b.revoke(u, vhostName, record.AccessRevoked, by)
	b.refuseAll(func(c *Connection) bool { return c.user == u && c.vhost == v }, record.AccessRevoked,
		errForced("access to vhost '%s' was revoked for user '%s'", vhostName, userName))
	return nil
}

// revoke ends a grant, if there is one. The caller closes its connections in the same step, since an open one must have a grant.
func (b *Broker) revoke(u *user, vhost string, reason record.Reason, by record.Actor) {
	if g := u.grants[vhost]; g != nil {
		b.emit(&record.Revoke{End: record.End{Of: g.number, Reason: reason, By: by}})
		delete(u.grants, vhost)
	}
}

func errForced(format string, args ...any) *status.Error {
	return status.Errorf(status.Forced, format, args...)
}
