package broker

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/text/pattern"
)

// governCost is for working out one queue's settings.
const governCost = 8

// A policyChange replaces policies of one virtual host, which has one change at a time. No
// step of it takes time in proportion to the queues, and yet it holds for all from one moment:
//
//  1. The names are gathered in slices, and matched outside any step.
//  2. Each queue or exchange that is affected gets a plan, in slices. So does one that is declared meanwhile.
//  3. One step logs the change, and puts it in force.
//  4. From then on, whatever uses a queue or an exchange first has it follow its plan. A sweep in slices does the rest.
//
// Before step 3 a crash leaves nothing, and after it a start works all out from the records.
type policyChange struct {
	vhost *vhost
	// next are all the policies that there will be, and added and removed the difference.
	next           []*policy
	added, removed map[*policy]bool
	// planned has those with a plan.
	planned []destination
	// since is when it came into force, or 0.
	since record.Time
}

// A policyPlan has the policies that count for a queue or an exchange once a change is in force.
type policyPlan struct {
	change *policyChange
	governance
}

// A subject is a queue or an exchange, as work outside a step sees it.
type subject struct {
	destination
	target, name string
	// isNew means that it does not exist yet, so that no policy has been matched against it.
	isNew, deleted bool
	present, next  governance
}

func queueSubject(q *queue) subject {
	return subject{destination: destination{queue: q}, target: queueTargets[q.kind], name: q.name, deleted: q.deleted, present: q.governance}
}

func exchangeSubject(x *exchange) subject {
	return subject{destination: destination{exchange: x}, target: exchangeTarget, name: x.name, present: x.governance}
}

// awaitPolicies suspends the running task until a virtual host has no change under way.
func (b *Broker) awaitPolicies(vhost string) {
	b.await(func() bool { return b.vhosts[vhost] == nil || b.vhosts[vhost].change == nil })
}

// beginPolicyChange must be followed by endPolicyChange.
func (b *Broker) beginPolicyChange(v *vhost, added, removed []*policy) *policyChange {
	c := &policyChange{vhost: v, added: map[*policy]bool{}, removed: map[*policy]bool{}}
	for _, p := range added {
		c.added[p] = true
	}
	for _, p := range removed {
		c.removed[p] = true
	}
	c.next = withPolicies(v.policies, added, c.removed)
	v.change = c
	v.policyVersion++
	b.policyChanges++
	return c
}

// withPolicies returns a new list, since work outside a step may be reading the old.
func withPolicies(present, added []*policy, removed map[*policy]bool) []*policy {
	next := slices.DeleteFunc(slices.Concat(present, added), func(p *policy) bool { return removed[p] })
	slices.SortFunc(next, comparePolicies)
	return next
}

// subjects returns all that is in a virtual host. A deleted queue that lingers is among them, since a restart matches it again.
func (b *Broker) subjects(v *vhost) (all []subject) {
	for q := range inSlices(b, b.queues) {
		if q.vhost.name == v.name {
			all = append(all, queueSubject(q))
		}
	}
	for x := range inSlices(b, v.exchanges) {
		if x.name != "" {
			all = append(all, exchangeSubject(x))
		}
	}
	return all
}

// match upholds the invariant of policy for the subjects, and gives each its next governance.
// It returns the policies that cannot be matched in time. It may be offloaded.
func (c *policyChange) match(subjects []subject) (problems []error) {
	affected := make([]bool, len(subjects))
	hasNew := slices.ContainsFunc(subjects, func(s subject) bool { return s.isNew })
	for _, p := range c.next {
		added := c.added[p]
		if !added && (!hasNew || !p.pattern.Backtracks()) {
			continue
		}
		var budget pattern.Budget
		for i := range subjects {
			if s := &subjects[i]; p.targets(s.target) && (added || s.isNew) {
				matched, err := budget.Match(p.pattern, s.name)
				if err != nil {
					problems = append(problems, fmt.Errorf("%s %w: %w", p.key(c.vhost.name), ErrInvalid, err))
					break
				}
				affected[i] = affected[i] || matched
			}
		}
	}
	if len(problems) > 0 {
		return problems
	}
	for i := range subjects {
		s := &subjects[i]
		if s.next = s.present; affected[i] || s.isNew || c.removed[s.present.policy] || c.removed[s.present.operatorPolicy] {
			s.next = governanceOf(c.next, s.target, s.name)
		}
	}
	return nil
}

// planPolicies gives plans to the existing subjects that have been matched.
func (b *Broker) planPolicies(c *policyChange, subjects []subject) {
	for i := range subjects {
		b.charged++
		if b.pause(); !subjects[i].isNew {
			c.plan(subjects[i].destination, subjects[i].next)
		}
	}
}

func (c *policyChange) plan(d destination, next governance) {
	switch {
	case d.queue != nil && !d.queue.deleted && d.queue.governance != next:
		d.queue.plan = &policyPlan{c, next}
	case d.exchange != nil && d.exchange.governance != next:
		d.exchange.plan = &policyPlan{c, next}
	default:
		return
	}
	c.planned = append(c.planned, d)
}

// enforce puts a change in force. It belongs in the step that logs it.
func (b *Broker) enforce(c *policyChange) {
	c.since, c.vhost.policies = b.now, c.next
	c.vhost.policyVersion++
}

// endPolicyChange has the plans followed, or drops them if the change has not come into force.
func (b *Broker) endPolicyChange(c *policyChange) {
	if c.since == 0 {
		// What is declared from now on need not be matched against it.
		c.next, c.vhost.policyVersion = nil, c.vhost.policyVersion+1
	}
	for i := 0; i < len(c.planned); i++ {
		b.charged += governCost
		b.pause()
		if q, x := c.planned[i].queue, c.planned[i].exchange; x != nil {
			x.followPlan()
			x.plan = nil
		} else {
			q.followPlan()
			q.plan = nil
			b.touch(q)
		}
	}
	c.vhost.change = nil
	c.vhost.policyVersion++
	b.policyChanges--
}

// followPlan must be called before q's settings are used.
func (q *queue) followPlan() {
	if q.plan != nil && q.plan.change.since != 0 {
		q.adoptPlan()
	}
}

func (q *queue) adoptPlan() {
	q.govern(q.plan.governance)
	// As in RabbitMQ, a new x-expires counts from the change.
	q.grew, q.newLimits, q.used, q.plan = true, true, max(q.used, q.plan.change.since), nil
}

// followPlan must be called before x's alternate exchange is used.
func (x *exchange) followPlan() {
	if x.plan != nil && x.plan.change.since != 0 {
		x.govern(x.plan.governance)
		x.plan = nil
	}
}

// changePolicy puts next in the place of old, either of which may be nil. log logs that, or says why it no longer can.
func (b *Broker) changePolicy(v *vhost, old, next *policy, log func() error) (err error) {
	list := func(p *policy) []*policy {
		return slices.DeleteFunc([]*policy{p}, func(p *policy) bool { return p == nil })
	}
	c := b.beginPolicyChange(v, list(next), list(old))
	subjects := b.subjects(v)
	var problems []error
	if b.offload(func() { problems = c.match(subjects) }); len(problems) > 0 {
		err = problems[0]
	} else if b.planPolicies(c, subjects); b.vhosts[v.name] != v {
		err = fmt.Errorf("vhost %q %w", v.name, ErrNotFound)
	} else if err = log(); err == nil {
		b.enforce(c)
	}
	b.endPolicyChange(c)
	return err
}

// A policyChoice has the policies for a name that is being declared: those in force, and those of a change that is not yet.
type policyChoice struct{ present, next governance }

// choosePolicies upholds the invariant of policy for a name that is being declared.
func (c *Connection) choosePolicies(target, name string) (choice policyChoice, refusal *status.Error) {
	v := c.vhost
	present, next := v.policies, []*policy(nil)
	if v.change != nil && v.change.since == 0 {
		next = v.change.next
	}
	if len(present)+len(next) == 0 {
		return choice, nil
	}
	choice, err := matchFor(c, matchKey{v.policyVersion, name}, func(m matcher) (choice policyChoice, err error) {
		if choice.present, err = choose(present, target, name, m); err == nil {
			choice.next, err = choose(next, target, name, m)
		}
		return choice, err
	})
	switch {
	case errors.Is(err, pattern.ErrSlow):
		return choice, errAgain
	case err != nil:
		return choice, status.Errorf(status.Invalid, "%v", err)
	}
	return choice, nil
}

// planFor gives a queue or an exchange that has just been declared its part in a change that is not yet in force.
func (v *vhost) planFor(d destination, choice policyChoice) {
	if v.change != nil && v.change.since == 0 {
		v.change.plan(d, choice.next)
	}
}
