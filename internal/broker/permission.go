package broker

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/text/pattern"
)

type permission int

const (
	configure permission = iota
	write
	read
)

func (r permission) String() string { return [...]string{"configure", "write", "read"}[r] }

// A grant is a user's permissions in one virtual host. It is immutable: a change replaces it.
type grant struct {
	number   record.Number
	given    *record.Grant
	patterns permissionPatterns
}

// permissionPatterns is indexed by permission.
type permissionPatterns [3]*pattern.Pattern

func (all permissionPatterns) backtrack() bool {
	return slices.ContainsFunc(all[:], (*pattern.Pattern).Backtracks)
}

// errRefused is the error for a denied access. A match that timed out denies too, and the text says so. It returns
// errAgain if the match is to be retried outside the step.
func errRefused(r permission, what, user string, matchErr error) *status.Error {
	if errors.Is(matchErr, pattern.ErrSlow) {
		return errAgain
	}
	var reason string
	if matchErr != nil {
		reason = ": " + matchErr.Error()
	}
	return status.Errorf(status.AccessRefused, "%s access to %s refused for user '%s'%s", r, what, user, reason)
}

// permit checks that the channel's user has a permission for a queue or an exchange.
func (ch *channel) permit(r permission, kind, name string) *status.Error {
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

// Grant sets a user's permissions in a virtual host. They apply at once: a consumer that may no longer read its queue is
// cancelled. The history permissions (Powers) stay as they were.
func (b *Broker) Grant(r record.Grant) error {
	r.Powers = 0
	if u := b.users[r.User]; u != nil && u.grants[r.VHost] != nil {
		r.Powers = u.grants[r.VHost].given.Powers
	}
	return b.GrantAll(r)
}

// GrantAll is Grant, and sets the history permissions too.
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
func (b *Broker) putGrant(r *record.Grant, patterns permissionPatterns) {
	b.logGrant(r, patterns)
	if u := b.users[r.User]; u.connections > 0 {
		b.cancelRevoked(u, b.vhosts[r.VHost])
	}
}

// cancelRevoked cancels a user's consumers that the latest grant does not allow to read their queues. If the pattern is
// slow to match, the consumer gets no deliveries until a separate task has the result.
func (b *Broker) cancelRevoked(u *user, v *vhost) {
	g := u.grants[v.name]
	revoked, undecided := map[record.Number]*consumer{}, map[record.Number]*consumer{}
	for n, c := range b.consumers {
		if on := c.channel.connection; on.user != u || on.vhost != v || c.queue == nil || c.revoked {
			continue
		}
		if allowed, err := b.matching.Match(g.patterns[read], c.queue.name); err != nil {
			undecided[n] = c
			c.pendingChecks++
		} else if !allowed {
			revoked[n], c.revoked = c, true
		}
	}
	if len(undecided) > 0 {
		b.Run(func() { b.decideRevoked(g.patterns[read], undecided) })
	}
	for c := range pausing(b, revoked) {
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
	for c := range pausing(b, undecided) {
		if c.pendingChecks--; allowed[c.queue] {
			b.resume(c)
		} else if !c.cancelled {
			b.cancelAndNotify(c, record.AccessRevoked)
		}
	}
}

// SetPowers sets a user's history permissions in a virtual host that the user has access to.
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

func (b *Broker) checkGrant(r *record.Grant) (permissionPatterns, error) {
	patterns, err := compilePatterns(r)
	if err == nil && patterns.backtrack() && b.awaitsUpgrade() {
		return patterns, fmt.Errorf("the permission %w: %w", ErrInvalid, errBacktracksTooEarly)
	}
	return patterns, err
}

func compilePatterns(r *record.Grant) (patterns permissionPatterns, err error) {
	for i, text := range [...]string{configure: r.Configure, write: r.Write, read: r.Read} {
		// As in RabbitMQ, an empty pattern grants nothing.
		if patterns[i], err = pattern.Compile(cmp.Or(text, "^$")); err != nil {
			return patterns, fmt.Errorf("the %s pattern %w: %w", permission(i), ErrInvalid, err)
		}
	}
	return patterns, nil
}

func (b *Broker) setGrant(r *record.Grant) {
	patterns, _ := compilePatterns(r)
	b.logGrant(r, patterns)
}

func (b *Broker) logGrant(r *record.Grant, patterns permissionPatterns) {
	grants := b.users[r.User].grants
	if r.Replaces = 0; grants[r.VHost] != nil {
		r.Replaces = grants[r.VHost].number
	}
	grants[r.VHost] = &grant{number: b.emit(r), given: r, patterns: patterns}
}

// Revoke removes a user's permissions in a virtual host, and closes the user's connections to it.
func (b *Broker) Revoke(userName, vhostName string, by record.Actor) error {
	u, v, err := b.findGrant(userName, vhostName)
	if err != nil {
		return err
	}
	b.revoke(u, vhostName, record.AccessRevoked, by)
	b.closeConnections(func(c *Connection) bool { return c.user == u && c.vhost == v }, record.AccessRevoked,
		errForced("access to vhost '%s' was revoked for user '%s'", vhostName, userName))
	return nil
}

// revoke ends a grant, if there is one. The caller closes the user's connections in the same step, since an open
// connection must have a grant.
func (b *Broker) revoke(u *user, vhost string, reason record.Reason, by record.Actor) {
	if g := u.grants[vhost]; g != nil {
		b.emit(&record.Revoke{End: record.End{Of: g.number, Reason: reason, By: by}})
		delete(u.grants, vhost)
	}
}
