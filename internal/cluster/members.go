package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/cluster/replica"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
)

const pathJoin = "/join"

// ErrRemoved reports that the cluster no longer has this node.
var ErrRemoved = errors.New("this node has been removed from its cluster; to bring it back, empty its data directory and run spoor cluster add")

// CheckAddress says what is wrong with a node's address.
func CheckAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	number, _ := strconv.ParseUint(port, 10, 16)
	ip, _ := netip.ParseAddr(host)
	isName := !strings.ContainsFunc(host, func(r rune) bool { return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyz0123456789-._", r) })
	if err != nil || port != strconv.FormatUint(number, 10) || number == 0 || host == "" || len(host) > 253 || ip.IsUnspecified() || !ip.IsValid() && !isName {
		return fmt.Errorf("%.300q is no address at which other nodes can reach one; write it in lower case, like node1.example.com:25672", address)
	}
	return nil
}

// change logs a change of one node, which decide chooses, and returns once that is
// committed. Raft allows one at a time, so it waits for that even if its caller has gone.
func (c *Cluster) change(by record.Actor, decide func(*record.Members) (m record.Member, stays bool, err error)) error {
	if c.engine.Follows() {
		return engine.ErrFollower
	}
	c.changing <- struct{}{}
	defer func() { <-c.changing }()
	var now *record.Members
	next := &record.Members{By: by}
	c.engine.PeekState(func(state *index.State) { now, next.Replaces = replica.MembersIn(state) })
	changed, stays, err := decide(now)
	if err != nil || stays && changed == now.At(changed.Address) {
		return err
	}
	next.Changed, next.Nodes = changed, slices.DeleteFunc(slices.Clone(now.Nodes), func(m record.Member) bool { return m.Address == changed.Address })
	if stays {
		next.Nodes = append(next.Nodes, record.Member{Address: changed.Address, ID: changed.ID, Voter: changed.Voter})
	}
	return c.note(now, next)
}

func (c *Cluster) note(now, next *record.Members) error {
	if c.format() >= record.Format2 {
		next.Removed = slices.DeleteFunc(now.RemovedNodes(), func(address string) bool { return address == next.Changed.Address })
	}
	slices.SortFunc(next.Nodes, func(a, b record.Member) int { return cmp.Compare(a.Address, b.Address) })
	err := c.engine.Do(context.Background(), func(b *broker.Broker) error { b.Note(next); return nil })
	if err == nil {
		c.logger.Info("the cluster's members have changed", "node", next.Changed.Address, "is", next.Standing(), "voters", len(next.Voters()))
	}
	return err
}

// Add invites a node. Once that asks to join it is a learner, and once it has caught up a voter.
func (c *Cluster) Add(address, operator string) error {
	return c.change(record.Actor{Operator: operator}, func(now *record.Members) (record.Member, bool, error) {
		if m := now.At(address); m.Address != "" {
			return m, true, nil
		}
		err := CheckAddress(address)
		if len(now.Nodes) >= MaxNodes {
			err = fmt.Errorf("a cluster may have up to %d nodes; remove one first", MaxNodes)
		}
		return record.Member{Address: address}, true, err
	})
}

// Remove takes a node out of the cluster, unless that would leave no working majority.
func (c *Cluster) Remove(address, operator string) error {
	return c.change(record.Actor{Operator: operator}, func(now *record.Members) (m record.Member, _ bool, err error) {
		synced, left, working := c.membership().Synced(), 0, 0
		for _, v := range now.Voters() {
			if _, works := synced[v.ID]; v.Address != address {
				if left++; works {
					working++
				}
			}
		}
		switch m = now.At(address); {
		case m.Address == "":
			err = errNoSuchNode(address, now)
		case m.ID == c.membership().ID():
			err = fmt.Errorf("%s is the leader; run spoor cluster handover first", address)
		case m.Voter && left < leastVoters:
			err = errors.New("a cluster needs two voters; to go back to a single broker, stop the nodes and run spoor cluster detach")
		case m.Voter && working <= left/2:
			err = fmt.Errorf("only %d of the %d voters that would be left are working, which is no majority; mend or remove the others first", working, left)
		}
		return m, false, err
	})
}

func errNoSuchNode(address string, members *record.Members) error {
	return fmt.Errorf("there is no node %.300q; the cluster has %s", address, strings.Join(addressesOf(members.Nodes), ", "))
}

// HandOver has this leader stop cleanly, soon after it returns, and another take
// over: the one named, or with "" the one that has most of the log.
func (c *Cluster) HandOver(address string) error {
	if c.engine.Follows() {
		return engine.ErrFollower
	}
	view, _ := c.membership().View()
	synced, heir, clocks := c.membership().Synced(), view.Members.At(address), c.clocks.standings()
	if address == "" {
		for _, m := range view.Members.Voters() {
			if m.ID != c.membership().ID() && synced[m.ID] > synced[heir.ID] && !clocks[m.Address].farOff() {
				heir = m
			}
		}
	}
	switch _, works := synced[heir.ID]; {
	case address != "" && heir.Address == "":
		return errNoSuchNode(address, view.Members)
	case heir.ID == c.membership().ID():
		return nil
	case clocks[heir.Address].farOff():
		return fmt.Errorf("%s cannot lead, as %s; set its clock", address, clocks[address].problem())
	case !works || !heir.Voter:
		return fmt.Errorf("%s is not a voter that keeps up; see spoor cluster status", cmp.Or(address, "any other node"))
	}
	// The pause lets the caller answer its own client.
	role := c.currentRole()
	time.AfterFunc(retryEvery, func() { role.cancel(handOver{heir.ID}) })
	return nil
}

// answerJoin makes a learner of a node that was invited, or that has lost its log.
func (c *Cluster) answerJoin(_ http.ResponseWriter, r *http.Request) error {
	var applicant record.Member
	if err := json.NewDecoder(r.Body).Decode(&applicant); err != nil {
		return err
	}
	if !certifiesAny(certificateOf(*r.TLS), applicant.Address) {
		return errImpostor
	}
	view, _ := c.membership().View()
	if view.Members.At(applicant.Address).Address == "" {
		return fmt.Errorf("this node is not expected; on a node of the cluster, run spoor cluster add %s", applicant.Address)
	}
	// A node with another's address in its settings must not put that one out.
	switch a := c.survey(r.Context(), []string{applicant.Address}, answerTime)[0]; {
	case a.err != nil:
		return fmt.Errorf("the leader cannot reach this node at %s: %w", applicant.Address, a.err)
	case a.ID != applicant.ID || a.ID == 0:
		return fmt.Errorf("another node answers at %s", applicant.Address)
	case a.newestFormat() < c.format():
		return fmt.Errorf("this node's version cannot read the cluster's log, which has format %d; upgrade this node", c.format())
	}
	return c.Admit(applicant)
}

// Admit makes a learner of a node that has shown itself to be at its address.
func (c *Cluster) Admit(applicant record.Member) error {
	if err := c.forget(applicant); err != nil {
		return err
	}
	return c.change(record.Actor{}, func(now *record.Members) (record.Member, bool, error) {
		if was := now.At(applicant.Address); was.Address == "" || was.ID != 0 && was.ID != applicant.ID {
			return was, false, errors.New("the members have changed meanwhile")
		}
		return record.Member{Address: applicant.Address, ID: applicant.ID}, true, nil
	})
}

// forget turns the node that an applicant replaces back into an invitation. What
// that had synced and voted for is gone, so its id must never count again.
func (c *Cluster) forget(applicant record.Member) error {
	c.changing <- struct{}{}
	defer func() { <-c.changing }()
	var now *record.Members
	next := &record.Members{}
	c.engine.PeekState(func(state *index.State) { now, next.Replaces = replica.MembersIn(state) })
	next.Nodes, next.Changed = slices.Clone(now.Nodes), now.At(applicant.Address)
	if id := next.Changed.ID; id == 0 || id == applicant.ID {
		return nil
	}
	next.Nodes[slices.Index(next.Nodes, next.Changed)] = record.Member{Address: applicant.Address}
	return c.note(now, next)
}

// promoteLearners makes voters of those that have all that was committed a moment ago.
func (c *Cluster) promoteLearners(r *RoleRun) {
	for {
		c.membership().await(r.ctx, func(v replica.View) bool {
			return slices.ContainsFunc(v.Members.Nodes, func(m record.Member) bool { return m.ID != 0 && !m.Voter })
		})
		end := c.engine.Log().End().Block
		if notify.Sleep(r.ctx, retryEvery) != nil {
			return
		}
		view, _ := c.membership().View()
		synced := c.membership().Synced()
		for _, learner := range view.Members.Nodes {
			if learner.Voter || synced[learner.ID] < end {
				continue
			}
			// A node that fails ends the spell, and a learner that has gone needs nothing.
			_ = c.change(record.Actor{}, func(now *record.Members) (m record.Member, _ bool, err error) {
				if m = now.WithID(learner.ID); m.ID == 0 {
					err = ErrRemoved
				}
				m.Voter = true
				return m, true, err
			})
		}
	}
}

// awaitRemoval returns ErrRemoved, or nil when the member stops. A leader sends
// nothing to a node that it has removed, so one that hears of no leader asks.
// The answers also tell it of nodes that were added meanwhile.
func (c *Cluster) awaitRemoval(m *member) error {
	for {
		m.await(m.ctx, func(v replica.View) bool { return v.Leader == 0 || !v.Members.WithID(m.ID()).Voter })
		if notify.Sleep(m.ctx, time.Second) != nil {
			return nil
		}
		view, _ := m.View()
		own, removed := c.Report(), view.Members.RemovedNodes()
		// A node that was removed may still be among the configured peers.
		asked := slices.DeleteFunc(c.withPeers(own.Members), func(address string) bool { return slices.Contains(removed, address) })
		answers := c.survey(m.ctx, asked, answerTime)
		m.hearsay.Store(hearsayOf(own, answers))
		c.noteTornTail(m, own, answers)
		for _, a := range answers {
			current := a.Role == Leader && a.Log == own.Log && a.Term >= own.Term && a.Record >= own.Record
			if current && (&record.Members{Nodes: a.Members}).WithID(m.ID()).ID == 0 {
				return ErrRemoved
			}
		}
	}
}
