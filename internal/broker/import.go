package broker

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/pattern"
	"github.com/spoormq/spoor/internal/record"
)

// Definitions are what an import is to add or change. It removes nothing.
type Definitions struct {
	VHosts     []string
	Users      []UserDefinition
	Grants     []GrantDefinition
	Parameters []record.Parameter
	Exchanges  []ExchangeDefinition
	Queues     []QueueDefinition
	Bindings   []BindingInfo
}

// UserDefinition is a user as PutUser takes one.
type UserDefinition struct {
	Name         string
	Tags         []string
	PasswordHash []byte
}

// GrantDefinition is a grant. Without SetsPowers the powers stay as they are.
type GrantDefinition struct {
	record.Grant
	SetsPowers bool
}

// An Import is a list of changes that have all been checked against the broker
// as it is, and against each other. So it holds only within the step that made it.
type Import struct {
	// Problems has all that stands in its way. Changes counts the rest, by kind.
	Problems []error
	Changes  map[string]int
	// PassedOver has the queues, old and new, that each of its policies will pass over.
	PassedOver map[ParameterKey][]PassedOver

	b       *Broker
	by      record.Actor
	changes []func() error
	// What there will be besides what the broker has. Each of vhosts stands for
	// a virtual host, old or new, and has only what is to be added to it.
	vhosts     map[string]*vhost
	parameters map[ParameterKey]*parameter
	weight     int
	// named has what the definitions have said so far, by its description.
	named map[string]any
}

// Inspect returns a broker that only describes a state, and plans imports into it. It must take no step.
func Inspect(state *index.State) *Broker {
	b := New(state, nil, [32]byte{})
	b.restore()
	return b
}

// PlanImport works out what it takes to make the definitions hold, and changes
// nothing. It may be called outside a step.
func (b *Broker) PlanImport(d *Definitions, by record.Actor) *Import {
	b.AwaitDeletions()
	p := &Import{
		Changes: map[string]int{}, PassedOver: map[ParameterKey][]PassedOver{}, b: b, by: by,
		vhosts: map[string]*vhost{}, parameters: map[ParameterKey]*parameter{}, named: map[string]any{},
	}
	for name := range b.vhosts {
		p.vhosts[name] = newVHost(0, name)
	}
	planEach(p, d.VHosts, p.planVHost)
	planEach(p, d.Users, p.planUser)
	planEach(p, d.Parameters, p.planParameter)
	planEach(p, d.Exchanges, p.planExchange)
	planEach(p, d.Queues, p.planQueue)
	planEach(p, d.Bindings, p.planBinding)
	// Grants come last: one may cancel a consumer, and so delete a queue that is to be bound.
	planEach(p, d.Grants, p.planGrant)
	p.checkRoom()
	p.matchPolicies(d.Parameters)
	return p
}

func planEach[T any](p *Import, all []T, plan func(T) error) {
	for _, one := range all {
		if err := plan(one); err != nil {
			p.Problems = append(p.Problems, err)
		}
	}
}

// Apply makes the changes of an import that has no problems. They are one
// command, so a crash keeps all or none.
func (p *Import) Apply() {
	if len(p.Problems) > 0 {
		panic("broker: an import with problems was applied")
	}
	p.b.atomically(func() {
		for _, change := range p.changes {
			if err := change(); err != nil {
				panic(unapplied{fmt.Errorf("an import failed after its checks: %w", err)})
			}
		}
	})
}

func (p *Import) add(kind string, change func() error) {
	p.Changes[kind]++
	p.changes = append(p.changes, change)
}

// repeats reports whether the definitions have named something before. It is an error if they then said otherwise.
func (p *Import) repeats(what string, value any) (bool, error) {
	before, repeated := p.named[what]
	if p.named[what] = value; repeated && !reflect.DeepEqual(before, value) {
		return true, fmt.Errorf("%s is defined twice, in different ways", what)
	}
	return repeated, nil
}

// requireOwners checks that a user and a virtual host will exist. Any stands for none.
func (p *Import) requireOwners(what, user, vhost string) error {
	if vhost != Any && p.vhosts[vhost] == nil {
		return fmt.Errorf("%s: there is no vhost %q, in the definitions or on the broker", what, vhost)
	}
	if user != Any && p.b.users[user] == nil && p.named[fmt.Sprintf("user %q", user)] == nil {
		return fmt.Errorf("%s: there is no user %q, in the definitions or on the broker", what, user)
	}
	return nil
}

func (p *Import) planVHost(name string) error {
	if err := checkName("vhost name", name); err != nil || p.vhosts[name] != nil {
		return err
	}
	v := newVHost(0, name)
	p.vhosts[name] = v
	for _, r := range StandardExchanges(name) {
		settings, _ := parseExchange(v, r.Name, r.Type, nil)
		p.foresee(v, r, settings)
	}
	p.add("vhosts", func() error { return p.b.AddVHost(name, p.by) })
	return nil
}

func (p *Import) planUser(d UserDefinition) error {
	if repeated, err := p.repeats(fmt.Sprintf("user %q", d.Name), d); repeated {
		return err
	}
	if err := checkUser(d.Name, d.Tags); err != nil {
		return err
	}
	if u := p.b.users[d.Name]; u != nil && slices.Equal(u.tags, d.Tags) &&
		p.b.state.Definition(u.number).(*record.UserSet).Hash == sha256.Sum256(d.PasswordHash) {
		return nil
	}
	p.add("users", func() error { return p.b.PutUser(d.Name, d.Tags, d.PasswordHash, p.by) })
	return nil
}

func (p *Import) planGrant(d GrantDefinition) error {
	what := fmt.Sprintf("the permission of user %q in vhost %q", d.User, d.VHost)
	if repeated, err := p.repeats(what, d); repeated {
		return err
	}
	if err := p.requireOwners(what, d.User, d.VHost); err != nil {
		return err
	}
	if err := p.b.checkGrant(&d.Grant); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	var old record.Grant
	if u := p.b.users[d.User]; u != nil && u.grants[d.VHost] != nil {
		old = *u.grants[d.VHost].given
	}
	newRights := old.User == "" || old.Configure != d.Configure || old.Write != d.Write || old.Read != d.Read
	newPowers := d.SetsPowers && old.Powers != d.Powers
	if !newRights && !newPowers {
		return nil
	}
	p.add("permissions", func() (err error) {
		if d.By = p.by; newRights {
			err = p.b.Grant(d.Grant)
		}
		if err == nil && newPowers {
			err = p.b.SetPowers(d.User, d.VHost, d.Powers, p.by)
		}
		return err
	})
	return nil
}

func (p *Import) planParameter(r record.Parameter) error {
	key := keyOf(&r)
	if repeated, err := p.repeats(key.String(), r.Value); repeated {
		return err
	}
	if err := cmp.Or(CheckParameter(&r), p.requireOwners(key.String(), cmp.Or(key.User(), Any), cmp.Or(r.VHost, Any))); err != nil {
		return err
	}
	if old := p.b.parameters[key]; old != nil && sameJSON(old.set.Value, r.Value) {
		return nil
	}
	meaning, err := p.b.admitParameter(&r, &pattern.Budget{})
	if err != nil {
		return err
	}
	p.parameters[key] = &parameter{set: &r, meaning: meaning}
	r.By = p.by
	kind := "parameters"
	if r.Component == Policy || r.Component == OperatorPolicy {
		kind = "policies"
	}
	p.add(kind, func() error { p.b.setParameter(&r); return nil })
	return nil
}

// matchPolicies matches the new queues and exchanges against all the policies
// that there will be, and finds the queues that the given ones pass over.
func (p *Import) matchPolicies(given []record.Parameter) {
	all := maps.Clone(p.b.parameters)
	maps.Copy(all, p.parameters)
	var problems []error
	for key, parameter := range all {
		if policy, added := meaningOf[*policy](parameter), p.vhosts[key.VHost]; policy != nil && policy.pattern.Backtracks() {
			if err := policy.checkNames(&pattern.Budget{}, inOrder(added.queues), added.exchanges); err != nil {
				problems = append(problems, fmt.Errorf("%s: %w", key, err))
			}
		}
	}
	slices.SortFunc(problems, func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
	if p.Problems = append(p.Problems, problems...); len(p.Problems) > 0 || p.b.awaitsUpgrade() {
		return
	}
	queues := map[string][]*queue{}
	for _, r := range given {
		if policy := meaningOf[*policy](all[keyOf(&r)]); policy != nil {
			if queues[r.VHost] == nil {
				queues[r.VHost] = append(inOrder(cmp.Or(p.b.vhosts[r.VHost], &vhost{}).queues), inOrder(p.vhosts[r.VHost].queues)...)
			}
			p.PassedOver[keyOf(&r)] = policy.passedOver(queues[r.VHost])
		}
	}
}

// sameJSON ignores spaces, the order of fields, and empty fields of the outermost object.
func sameJSON(a, b string) bool {
	var values [2]any
	for i, text := range [...]string{a, b} {
		d := json.NewDecoder(strings.NewReader(text))
		if d.UseNumber(); d.Decode(&values[i]) != nil {
			return false
		}
		fields, _ := values[i].(map[string]any)
		for name, v := range fields {
			if list, isList := v.([]any); v == nil || v == "" || isList && len(list) == 0 {
				delete(fields, name)
			}
		}
	}
	return reflect.DeepEqual(values[0], values[1])
}

// checkRoom checks the limits that only all the changes together can pass.
func (p *Import) checkRoom() {
	if err := p.b.allowance.admit(p.weight); p.weight > 0 && err != nil {
		p.Problems = append(p.Problems, plain(err))
	}
	parameters := len(p.b.parameters)
	for key := range p.parameters {
		if p.b.parameters[key] == nil {
			parameters++
		}
	}
	if parameters > maxParameters {
		p.Problems = append(p.Problems, fmt.Errorf("the broker would have %d parameters, and the limit is %d", parameters, maxParameters))
	}
	// A limit that comes with the queues is like one that was lowered after them.
	for _, v := range inOrder(p.b.vhosts) {
		added := len(p.vhosts[v.name].queues)
		limit, reached := p.b.vhostLimits(v).reached(limitQueues, len(v.queues)+added-1)
		if reached && added > 0 && p.parameters[ParameterKey{VHostLimits, v.name, "limits"}] == nil {
			p.Problems = append(p.Problems, fmt.Errorf("vhost %q would have %d queues, and its max-queues is %d", v.name, len(v.queues)+added, limit))
		}
	}
}
