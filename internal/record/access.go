package record

import (
	"fmt"
	"slices"
	"strings"
)

// VHostAdd begins a virtual host.
type VHostAdd struct {
	standalone
	Name string
	By   Actor
}

func (*VHostAdd) kind() kind { return kindVHostAdd }
func (r *VHostAdd) fields(c *codec) {
	c.text(&r.Name)
	r.By.fields(c)
}

// VHostDelete ends a virtual host, after everything in it has ended.
type VHostDelete struct{ End }

func (*VHostDelete) kind() kind { return kindVHostDelete }

// UserSet begins a user, or replaces one. Its payload is the password hash,
// which no query returns.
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

func (*UserSet) kind() kind   { return kindUserSet }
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

// UserDelete ends a user.
type UserDelete struct{ End }

func (*UserDelete) kind() kind { return kindUserDelete }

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

// FullGrant returns the grant of all rights in a virtual host, those over its history too.
func FullGrant(user, vhost string) Grant {
	return Grant{User: user, VHost: vhost, Configure: ".*", Write: ".*", Read: ".*", Powers: AllPowers}
}

// Powers are what a user may do with a virtual host's past. None implies another.
type Powers uint8

// Stored logs depend on these values.
const (
	MayReadHistory Powers = 1 << iota
	MayReadPayloads
	MayReplay
	MayErase
	AllPowers = MayErase<<1 - 1
)

var powerNames = []string{"history", "payloads", "replay", "erase"}

// Names returns the powers as people name them, or nil for none.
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
			return 0, fmt.Errorf("there is no right %q over history; the rights are %s", name, strings.Join(powerNames, ", "))
		}
		p |= 1 << i
	}
	return p, nil
}

// Ends implements Ending.
func (r *Grant) Ends() Number { return r.Replaces }

func (*Grant) kind() kind { return kindGrant }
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

func (*Revoke) kind() kind { return kindRevoke }

// LoginFailures sums up the refused logins since the last such record, so that
// a stranger cannot fill the disk. The other fields describe the latest.
type LoginFailures struct {
	Count uint64
	// User is empty unless it exists: an unknown name may be a mistyped password.
	User    string
	Address string
	Text    string
}

func (*LoginFailures) kind() kind { return kindLoginFailures }
func (r *LoginFailures) fields(c *codec) {
	number(c, &r.Count)
	c.text(&r.User)
	c.text(&r.Address)
	c.text(&r.Text)
}

// Read says that someone was shown payloads, or searched them, without taking their messages.
type Read struct {
	VHost string
	// Message is the one that was read. If it is 0, Selection says which were.
	Message   Number
	Selection string
	By        Actor
}

func (*Read) kind() kind   { return kindRead }
func (r *Read) refs() Refs { return Refs{Message: r.Message} }
func (r *Read) fields(c *codec) {
	c.text(&r.VHost)
	number(c, &r.Message)
	c.text(&r.Selection)
	r.By.fields(c)
}
