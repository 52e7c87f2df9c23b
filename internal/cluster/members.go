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

// CheckAddress returns an error unless other nodes could connect to the address.
func CheckAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	number, _ := strconv.ParseUint(port, 10, 16)
	ip, _ := netip.ParseAddr(host)
	isName := !strings.ContainsFunc(host, func(r rune) bool { return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyz0123456789-._", r) })
	if err != nil || port != strconv.FormatUint(number, 10) || number == 0 || host == "" || len(host) > 253 || ip.IsUnspecified() || !ip.IsValid() && !isName {
		return fmt.Errorf("%.300q is not a valid node address; write it in lower case, like node1.example.com:25672", address)
	}
	return nil
}

// loggedMembers returns the latest Members record that the engine has applied, and its number.
func (c *Cluster) loggedMembers() (members *record.Members, number record.Number) {
	c.engine.PeekState(func(state *index.State) { members, number = replica.MembersIn(state) })
	return members, number
}

// changeMember logs the change of one member that decide returns, and waits until it is committed.
// Raft allows only one change at a time, so it keeps waiting even if its caller has gone.
func (c *Cluster) changeMember(by record.Actor, decide func(*record.Members) (m record.Member, stays bool, err error)) error {
	if c.engine.Follows() {
		return engine.ErrFollower
	}
	c.changing <- struct{}{}
	defer func() { <-c.changing }()
	now, replaces := c.loggedMembers()
	changed, stays, err := decide(now)
	if err != nil || stays && changed == now.At(changed.Address) {
		return err
	}
	next := &record.Members{By: by, Replaces: replaces, Changed: changed}
	next.Nodes = slices.DeleteFunc(slices.Clone(now.Nodes), func(m record.Member) bool { return m.Address == changed.Address })
	if stays {
		next.Nodes = append(next.Nodes, record.Member{Address: changed.Address, ID: changed.ID, Voter: changed.Voter})
	}
	return c.logMembers(now, next)
}

func (c *Cluster) logMembers(now, next *record.Members) error {
	if c.format() >= record.Format2 {
		next.Removed = slices.DeleteFunc(now.RemovedNodes(), func(address string) bool { return address == next.Changed.Address })
	}
	slices.SortFunc(next.Nodes, func(a, b record.Member) int { return cmp.Compare(a.Address, b.Address) })
	err := c.engine.Do(context.Background(), func(b *broker.Broker) error { b.Note(next); return nil })
	if err == nil {
		c.logger.Info("the cluster's members have changed", "node", next.Changed.Address, "is", next.ChangedStatus(), "voters", len(next.Voters()))
	}
	return err
}

// Add invites a node. That node becomes a learner when it asks to join, and a voter when it has caught up.
func (c *Cluster) Add(address, operator string) error {
	return c.changeMember(record.Actor{Operator: operator}, func(now *record.Members) (record.Member, bool, error) {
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
	return c.changeMember(record.Actor{Operator: operator}, func(now *record.Members) (m record.Member, _ bool, err error) {
		synced, left, working := c.currentMember().Synced(), 0, 0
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
		case m.ID == c.currentMember().ID():
			err = fmt.Errorf("%s is the leader; run spoor cluster handover first", address)
		case m.Voter && left < minVoters:
			err = errors.New("a cluster needs two voters; to go back to a single broker, stop the nodes and run spoor cluster detach")
		case m.Voter && working <= left/2:
			err = fmt.Errorf("only %d of the %d voters that would be left are working, which is no majority; repair or remove the others first", working, left)
		}
		return m, false, err
	})
}

func errNoSuchNode(address string, members *record.Members) error {
	return fmt.Errorf("there is no node %.300q; the cluster has %s", address, strings.Join(addressesOf(members.Nodes), ", "))
}

// HandOver has this leader step down cleanly, soon after it returns. The named node takes over, or
// with "" the one with the longest log.
func (c *Cluster) HandOver(address string) error {
	if c.engine.Follows() {
		return engine.ErrFollower
	}
	self := c.currentMember()
	status := self.Status()
	synced, successor, clocks := self.Synced(), status.Members.At(address), c.clocks.statuses()
	if address == "" {
		for _, m := range status.Members.Voters() {
			if m.ID != self.ID() && synced[m.ID] > synced[successor.ID] && !clocks[m.Address].farOff() {
				successor = m
			}
		}
	}
	switch _, works := synced[successor.ID]; {
	case address != "" && successor.Address == "":
		return errNoSuchNode(address, status.Members)
	case successor.ID == self.ID():
		return nil
	case clocks[successor.Address].farOff():
		return fmt.Errorf("%s cannot lead, as %s; set its clock", address, clocks[address].problem())
	case !works || !successor.Voter:
		return fmt.Errorf("%s is not a voter that keeps up; see spoor cluster status", cmp.Or(address, "any other node"))
	}
	// The pause lets the caller respond to its own client.
	role := c.currentRole()
	time.AfterFunc(retryEvery, func() { role.cancel(handOver{successor.ID}) })
	return nil
}

// handleJoin makes a learner of a node that was invited, or that has lost its log.
func (c *Cluster) handleJoin(_ http.ResponseWriter, r *http.Request) error {
	var applicant record.Member
	if err := json.NewDecoder(r.Body).Decode(&applicant); err != nil {
		return err
	}
	if !certifiesAny(certificateOf(*r.TLS), applicant.Address) {
		return errImpostor
	}
	if c.currentMember().Status().Members.At(applicant.Address).Address == "" {
		return fmt.Errorf("this node is not expected; on a node of the cluster, run spoor cluster add %s", applicant.Address)
	}
	// A node that is configured with another node's address must not displace that node.
	switch a := c.pollNodes(r.Context(), []string{applicant.Address}, peerTimeout)[0]; {
	case a.err != nil:
		return fmt.Errorf("the leader cannot reach this node at %s: %w", applicant.Address, a.err)
	case a.ID != applicant.ID || a.ID == 0:
		return fmt.Errorf("another node answers at %s", applicant.Address)
	case a.newestFormat() < c.format():
		return fmt.Errorf("this node's version cannot read the cluster's log, which has format %d; upgrade this node", c.format())
	}
	return c.Admit(applicant)
}

// Admit makes a learner of a node whose address has been verified.
func (c *Cluster) Admit(applicant record.Member) error {
	if err := c.resetToInvited(applicant); err != nil {
		return err
	}
	return c.changeMember(record.Actor{}, func(now *record.Members) (record.Member, bool, error) {
		if was := now.At(applicant.Address); was.Address == "" || was.ID != 0 && was.ID != applicant.ID {
			return was, false, errors.New("the members have changed meanwhile")
		}
		return record.Member{Address: applicant.Address, ID: applicant.ID}, true, nil
	})
}

// resetToInvited turns the member that an applicant replaces back into an invitation. That member's
// log and votes are lost, so its id must never count again.
func (c *Cluster) resetToInvited(applicant record.Member) error {
	c.changing <- struct{}{}
	defer func() { <-c.changing }()
	now, replaces := c.loggedMembers()
	next := &record.Members{Replaces: replaces, Nodes: slices.Clone(now.Nodes), Changed: now.At(applicant.Address)}
	if id := next.Changed.ID; id == 0 || id == applicant.ID {
		return nil
	}
	next.Nodes[slices.Index(next.Nodes, next.Changed)] = record.Member{Address: applicant.Address}
	return c.logMembers(now, next)
}

// promoteLearners makes a voter of each learner that has all that was committed a moment ago.
func (c *Cluster) promoteLearners(r *RoleRun) {
	for {
		c.currentMember().Await(r.ctx, func(s replica.Status) bool {
			return slices.ContainsFunc(s.Members.Nodes, func(m record.Member) bool { return m.ID != 0 && !m.Voter })
		})
		end := c.engine.Log().End().Block
		if notify.Sleep(r.ctx, retryEvery) != nil {
			return
		}
		members, synced := c.currentMember().Status().Members, c.currentMember().Synced()
		for _, learner := range members.Nodes {
			if learner.Voter || synced[learner.ID] < end {
				continue
			}
			// An engine failure ends the role anyway, and a learner that has been removed needs nothing.
			_ = c.changeMember(record.Actor{}, func(now *record.Members) (m record.Member, _ bool, err error) {
				if m = now.WithID(learner.ID); m.ID == 0 {
					err = ErrRemoved
				}
				m.Voter = true
				return m, true, err
			})
		}
	}
}

// awaitRemoval returns ErrRemoved, or nil when the member stops. A leader sends nothing to a node that it has removed,
// so a node that hears no leader polls the others. Their reports also tell it of nodes that were added meanwhile.
func (c *Cluster) awaitRemoval(m *member) error {
	for {
		m.Await(m.ctx, func(s replica.Status) bool { return s.Leader == 0 || !s.Members.WithID(m.ID()).Voter })
		if notify.Sleep(m.ctx, time.Second) != nil {
			return nil
		}
		own, removed := c.Report(), m.Status().Members.RemovedNodes()
		// A node that was removed may still be among the configured peers.
		others := slices.DeleteFunc(c.withPeers(own.Members), func(address string) bool { return slices.Contains(removed, address) })
		reports := c.pollNodes(m.ctx, others, peerTimeout)
		m.opinion.Store(opinionOf(own, reports))
		c.recordTornTail(m, own, reports)
		for _, a := range reports {
			current := a.Role == Leader && a.Log == own.Log && a.Term >= own.Term && a.Record >= own.Record
			if current && (&record.Members{Nodes: a.Members}).WithID(m.ID()).ID == 0 {
				return ErrRemoved
			}
		}
	}
}
