package api

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

// watchGap is the time between two looks at the rights of a user whose request is under way.
const watchGap = time.Second

// errRefused means that the user lacks a right.
var errRefused = errors.New("access refused")

// A reach is where one user had some rights over history, at one record.
type reach struct {
	Login
	needed record.Powers
	asOf   record.Number
	// vhosts has those in which the user has the rights, each with the record
	// that added it. What came before belongs to another of the same name.
	vhosts map[string]uint64
	// others has the rest.
	others []string
	// payloads is as vhosts, for the right to read payloads.
	payloads map[string]uint64
}

func (c *confined) reach(ctx context.Context, needed record.Powers) (*reach, error) {
	r := &reach{Login: c.login, needed: needed, vhosts: map[string]uint64{}, payloads: map[string]uint64{}}
	var users []broker.UserInfo
	var vhosts []broker.VHostInfo
	err := c.host.Survey(ctx, func(s *broker.Survey) {
		r.asOf, users, vhosts = s.AsOf(), broker.Sorted(s.Users(r.Name)), broker.Sorted(s.VHosts(broker.Any))
	})
	if err != nil {
		return r, err
	}
	if len(users) == 0 || users[0].Credential != r.Credential {
		return r, fmt.Errorf("%w: user %q has been changed or deleted; ask again", errRefused, r.Name)
	}
	for _, v := range vhosts {
		g := users[0].Grants[v.Name]
		if g != nil && g.Powers&record.MayReadPayloads != 0 {
			r.payloads[v.Name] = uint64(v.Began)
		}
		if g != nil && g.Powers&needed == needed {
			r.vhosts[v.Name] = uint64(v.Began)
		} else {
			r.others = append(r.others, v.Name)
		}
	}
	return r, nil
}

// whole reports whether nothing is hidden, not even the virtual hosts that have been deleted.
func (r *reach) whole() bool { return r.Administrator && len(r.others) == 0 }

// sees reports whether the user may know of a record. Those of no virtual host are for administrators.
func (r *reach) sees(vhost string, n uint64) bool {
	began, ok := r.vhosts[vhost]
	return ok && n >= began || r.whole() || vhost == "" && r.Administrator
}

// seesMessage goes by a message's publish. If the log no longer says where that was, it may have been anywhere.
func (r *reach) seesMessage(vhost string, n uint64) bool {
	return r.whole() || vhost != "" && r.sees(vhost, n)
}

// seesEvent also keeps who may do what to administrators, as the management API does.
func (r *reach) seesEvent(e replay.Event) bool {
	if e.Message != 0 {
		return r.seesMessage(e.VHost, e.Message)
	}
	aboutAccess := e.Type == replay.Grant || e.Type == replay.Revoke || e.Component == broker.TopicPermissions
	return r.sees(e.VHost, e.Record) && (r.Administrator || !aboutAccess)
}

// admit checks that the user may ask about a virtual host, or for "" about any.
func (r *reach) admit(vhost string) error {
	_, ok := r.vhosts[vhost]
	if ok || r.whole() || vhost == "" && (len(r.vhosts) > 0 || r.Administrator && r.needed == record.MayReadHistory) {
		return nil
	}
	return r.refusal(vhost)
}

func (r *reach) refusal(vhost string) error {
	where := fmt.Sprintf("vhost %q", vhost)
	if vhost == "" {
		where = "a vhost"
	}
	return fmt.Errorf("%w: user %q needs %s in %s; an administrator can give that with spoor user allow",
		errRefused, r.Name, strings.Join(r.needed.Names(), " and "), where)
}

// one returns the virtual host of a question whose answer cannot be sifted
// afterwards. If none is named, that is the only one in reach.
func (r *reach) one(vhost string) (string, error) {
	names := slices.Sorted(maps.Keys(r.vhosts))
	switch {
	case vhost != "" || r.whole():
		return vhost, nil
	case len(names) == 0:
		return "", r.refusal("")
	case len(names) > 1:
		return "", fmt.Errorf("name the vhost that this is about: one of %q", names)
	}
	return names[0], nil
}

// renew returns the present reach, unless it lacks something that r gave to a request about vhost.
func (c *confined) renew(ctx context.Context, r *reach, vhost string) (*reach, error) {
	now, err := c.reach(ctx, r.needed)
	if err != nil {
		return nil, err
	}
	for _, name := range now.others {
		if _, had := r.vhosts[name]; had && vhost == "" {
			return nil, now.refusal(name)
		}
	}
	return now, now.admit(vhost)
}

// within calls f if the user has the rights, and ends its context when they go.
func (c *confined) within(ctx context.Context, needed record.Powers, vhost string, f func(context.Context, *reach) error) error {
	r, err := c.reach(ctx, needed)
	if err == nil {
		err = r.admit(vhost)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel(nil)
	watching.Go(func() { cancel(c.watch(ctx, r, vhost)) })
	if err = f(ctx, r); err != nil && errors.Is(context.Cause(ctx), errRefused) {
		return context.Cause(ctx)
	}
	if err == nil && vhost == "" && r.Administrator && !r.whole() {
		// An administrator would take the answer, or an erasure, to cover the whole broker.
		c.progress(replay.Progress{Note: fmt.Sprintf("this leaves out the vhosts %q, where user %q lacks the right", r.others, r.Name)})
	}
	return err
}

func (c *confined) watch(ctx context.Context, r *reach, vhost string) (err error) {
	for tick := time.Tick(watchGap); err == nil; {
		select {
		case <-tick:
			r, err = c.renew(ctx, r, vhost)
		case <-ctx.Done():
			return nil
		}
	}
	return err
}
