package record

import (
	"fmt"
	"slices"
	"strings"
)

// VHostAdd creates a virtual host.
type VHostAdd struct {
	standalone
	Name string
	By   Actor
}

func (r *VHostAdd) fields(c *codec) {
	c.text(&r.Name)
	r.By.fields(c)
}

// VHostDelete deletes a virtual host, after everything in it has been deleted or closed.
type VHostDelete struct{ End }

// UserSet creates or replaces a user. Its payload is the password hash, which no query returns.
type UserSet struct {
	standalone
	Name     string
	Tags     []string
	Hash     Hash
	Replaces Number
	By       Actor
}

// Ends implements Ending.
func (r *UserSet) Ends() Number { return r.Replaces }

func (r *UserSet) refs() Refs { return Refs{Payload: &r.Hash} }
func (r *UserSet) fields(c *codec) {
	c.text(&r.Name)
	list(c, &r.Tags)
	for i := range r.Tags {
		c.text(&r.Tags[i])
	}
	c.fixed(r.Hash[:])
	number(c, &r.Replaces)
	r.By.fields(c)
}

// UserDelete deletes a user.
type UserDelete struct{ End }

// Grant gives a user access to a virtual host, or replaces that access.
type Grant struct {
	standalone
	User, VHost string
	// Regular expressions over the names of queues and exchanges.
	Configure, Write, Read string
	Powers                 Powers
	Replaces               Number
	By                     Actor
}

// FullGrant returns a grant of every permission in a virtual host, including those over its history.
func FullGrant(user, vhost string) Grant {
	return Grant{User: user, VHost: vhost, Configure: ".*", Write: ".*", Read: ".*", Powers: AllPowers}
}

// Powers are a user's permissions over a virtual host's history. None implies another.
type Powers uint8

// Stored logs depend on these values.
const (
	MayReadHistory Powers = 1 << iota
	MayReadPayloads
	MayReplay
	MayErase
	MayEdit
	MayDiscard
	AllPowers = MayDiscard<<1 - 1
	// Format1Powers are those that a broker of format 1 knows. It reads a grant that has others, and ignores them.
	Format1Powers = MayErase<<1 - 1
)

var powerNames = []string{"history", "payloads", "replay", "erase", "edit", "discard"}

// Names returns the user-facing names of the powers, or nil for none.
func (p Powers) Names() (names []string) {
	for i, name := range powerNames {
		if p&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// ParsePowers reads what Names returns, in any order.
func ParsePowers(names []string) (p Powers, err error) {
	for _, name := range names {
		i := slices.Index(powerNames, name)
		if i < 0 {
			return 0, fmt.Errorf("there is no history permission %q; the permissions are %s", name, strings.Join(powerNames, ", "))
		}
		p |= 1 << i
	}
	return p, nil
}

// Ends implements Ending.
func (r *Grant) Ends() Number { return r.Replaces }

func (r *Grant) fields(c *codec) {
	c.text(&r.User)
	c.text(&r.VHost)
	c.text(&r.Configure)
	c.text(&r.Write)
	c.text(&r.Read)
	number(c, &r.Powers)
	number(c, &r.Replaces)
	r.By.fields(c)
}

// Revoke ends a Grant.
type Revoke struct{ End }

// LoginFailures summarises the failed logins since the previous such record, so that an unauthenticated client cannot fill the
// disk. The fields other than Count describe the latest failure.
type LoginFailures struct {
	Count uint64
	// User is empty unless that user exists: an unknown name may be a password typed in the wrong field.
	User    string
	Address string
	Text    string
}

func (r *LoginFailures) fields(c *codec) {
	number(c, &r.Count)
	c.text(&r.User)
	c.text(&r.Address)
	c.text(&r.Text)
}

// Read is the audit record of someone viewing or searching payloads without consuming the messages.
type Read struct {
	VHost string
	// Message is the message that was read. If it is 0, Selection describes the messages.
	Message   Number
	Selection string
	By        Actor
}

func (r *Read) refs() Refs { return Refs{Message: r.Message} }
func (r *Read) fields(c *codec) {
	c.text(&r.VHost)
	number(c, &r.Message)
	c.text(&r.Selection)
	r.By.fields(c)
}
