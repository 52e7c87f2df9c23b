package definitions

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/auth"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

// A view is what a survey of the broker has found.
type view struct {
	// only is the virtual host that was asked for, or "".
	only       string
	vhosts     []broker.VHostInfo
	users      []broker.UserInfo
	parameters []*record.Parameter
	queues     []broker.QueueInfo
	exchanges  []broker.ExchangeInfo
	bindings   []broker.BindingInfo
}

// Source has a broker to export from. A node is one.
type Source interface {
	Survey(context.Context, func(*broker.Survey)) error
	Payload(record.Number) ([]byte, error)
}

// Export returns a broker's definitions, or those of one virtual host if vhost is not empty.
// The broker goes on meanwhile, so the file has whatever existed all along, and refers to nothing that it lacks.
func Export(ctx context.Context, host Source, vhost, version string) (*File, error) {
	v := view{only: vhost}
	err := host.Survey(ctx, v.read)
	if err != nil {
		return nil, err
	}
	if vhost != "" && len(v.vhosts) == 0 {
		return nil, errNoVHost(vhost)
	}
	f := &File{SpoorVersion: version, Parameters: []parameter{}, Policies: []policy{}, Queues: []Queue{}, Exchanges: []exchange{}, Bindings: []binding{}}
	v.addPolicies(f)
	v.addTopology(f)
	if vhost == "" {
		err = v.addAccess(f, host)
	}
	return f, err
}

// read takes each kind after those that it refers to. A survey leaves out new topology, but not new users, grants and parameters.
func (v *view) read(s *broker.Survey) {
	in := cmp.Or(v.only, broker.Any)
	v.vhosts = broker.Sorted(s.VHosts(in))
	vhosts, users := map[string]bool{"": true}, map[string]bool{"": true}
	for _, info := range v.vhosts {
		vhosts[info.Name] = true
	}
	if v.only == "" {
		v.users = broker.Sorted(s.Users(broker.Any))
	}
	for _, u := range v.users {
		users[u.Name] = true
		maps.DeleteFunc(u.Grants, func(vhost string, _ *record.Grant) bool { return !vhosts[vhost] })
	}
	for _, p := range broker.Sorted(s.Parameters()) {
		if vhosts[p.VHost] && users[broker.ParameterKey{Component: p.Component, Name: p.Name}.User()] {
			v.parameters = append(v.parameters, p.Parameter)
		}
	}
	v.queues, v.exchanges = broker.Sorted(s.Queues(in, broker.Any)), broker.Sorted(s.Exchanges(in, broker.Any))
	v.bindings = broker.Sorted(s.BindingsFrom(in, broker.Any))
}

func requireVHost(b *broker.Broker, name string) error {
	if name != "" && b.VHostBegan(name) == 0 {
		return errNoVHost(name)
	}
	return nil
}

func errNoVHost(name string) error { return fmt.Errorf("vhost %q %w", name, broker.ErrNotFound) }

// label returns a virtual host as the file has it.
func (v *view) label(vhost string) string {
	if v.only != "" {
		return ""
	}
	return vhost
}

// valueOf decodes a parameter, which the broker has checked, or returns zero for nil.
func valueOf[T any](r *record.Parameter) (value T) {
	if r != nil {
		_ = json.Unmarshal([]byte(r.Value), &value)
	}
	return value
}

func (v *view) addPolicies(f *File) {
	for _, r := range v.parameters {
		if v.only != "" && r.VHost != v.only {
			continue
		}
		switch r.Component {
		case broker.Policy:
			p := valueOf[policy](r)
			p.VHost, p.Name, p.ApplyTo = v.label(r.VHost), r.Name, cmp.Or(p.ApplyTo, "all")
			p.Pattern = cmp.Or(p.Pattern, new(""))
			f.Policies = append(f.Policies, p)
		case broker.OperatorPolicy, broker.VHostLimits:
			f.Parameters = append(f.Parameters, parameter{v.label(r.VHost), r.Component, r.Name, json.RawMessage(r.Value)})
		}
	}
}

func argumentsOf(a record.Arguments) object {
	t, _ := field.ParseTable([]byte(a))
	return Object(t)
}

// addTopology leaves out what every virtual host has, and what belongs to one client.
func (v *view) addTopology(f *File) {
	shared := map[[2]string]bool{}
	for _, q := range v.queues {
		if q.Owner == 0 && !isServerNamed(q.Name) {
			shared[[2]string{q.VHost, q.Name}] = true
			arguments := argumentsOf(q.Arguments)
			// It must keep its type where the default is another.
			arguments[queueType] = q.Type
			f.Queues = append(f.Queues, Queue{Name: q.Name, VHost: v.label(q.VHost), Durable: new(q.Durable), AutoDelete: q.AutoDelete, Arguments: arguments})
		}
	}
	for _, x := range v.exchanges {
		if x.Name != "" && !strings.HasPrefix(x.Name, "amq.") {
			f.Exchanges = append(f.Exchanges, exchange{x.Name, v.label(x.VHost), x.Type, new(x.Durable), x.AutoDelete, x.Internal, argumentsOf(x.Arguments)})
		}
	}
	bindings := make([]binding, 0, len(v.bindings))
	for _, b := range v.bindings {
		if !b.ToQueue {
			bindings = append(bindings, binding{b.Source, v.label(b.VHost), b.Destination, "exchange", b.RoutingKey, Object(b.Arguments)})
		} else if shared[[2]string{b.VHost, b.Destination}] {
			bindings = append(bindings, binding{b.Source, v.label(b.VHost), b.Destination, "queue", b.RoutingKey, Object(b.Arguments)})
		}
	}
	// The broker's order follows record numbers, which differ between brokers with the same definitions.
	slices.SortStableFunc(bindings, func(a, b binding) int {
		return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Source, b.Source), cmp.Compare(a.DestinationType, b.DestinationType), cmp.Compare(a.Destination, b.Destination))
	})
	f.Bindings = bindings
}

func (v *view) addAccess(f *File, host Source) error {
	f.Users, f.VHosts, f.Permissions, f.TopicPermissions, f.GlobalParameters = []user{}, []vhost{}, []permission{}, []topicPermission{}, []parameter{}
	limits, described := map[string]*record.Parameter{}, map[string]*record.Parameter{}
	for _, r := range v.parameters {
		switch r.Component {
		case broker.UserLimits:
			limits[r.Name] = r
		case broker.VHostMetadata:
			described[r.VHost] = r
		case broker.Global:
			f.GlobalParameters = append(f.GlobalParameters, parameter{Name: r.Name, Value: json.RawMessage(r.Value)})
		case broker.TopicPermissions:
			rights := valueOf[map[string]broker.TopicRights](r)
			for _, exchange := range slices.Sorted(maps.Keys(rights)) {
				f.TopicPermissions = append(f.TopicPermissions, topicPermission{r.Name, r.VHost, exchange, rights[exchange].Write, rights[exchange].Read})
			}
		}
	}
	for _, info := range v.vhosts {
		m := valueOf[metadata](described[info.Name])
		m.Tags = append(tags{}, m.Tags...)
		f.VHosts = append(f.VHosts, vhost{Name: info.Name, metadata: m, Metadata: m})
	}
	for _, info := range v.users {
		stored, err := host.Payload(info.Credential)
		if err != nil {
			return fmt.Errorf("read the password hash of user %q: %w", info.Name, err)
		}
		u := user{Name: info.Name, Tags: append(tags{}, info.Tags...), Limits: object{}}
		u.PasswordHash, u.Algorithm = auth.Export(stored)
		maps.Copy(u.Limits, valueOf[object](limits[u.Name]))
		f.Users = append(f.Users, u)
		for _, vhost := range slices.Sorted(maps.Keys(info.Grants)) {
			g := info.Grants[vhost]
			f.Permissions = append(f.Permissions, permission{g.User, g.VHost, g.Configure, g.Write, g.Read, append([]string{}, g.Powers.Names()...)})
		}
	}
	return nil
}
