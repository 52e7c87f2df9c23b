package cluster

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/server/listener"
)

// removalGrace lets a node that has requested its own removal receive the response.
const removalGrace = time.Second

var (
	errNotMember = errors.New("the caller's certificate is not that of a member of this cluster; see spoor cluster status, and spoor cluster add")
	errImpostor  = errors.New("the caller's certificate is not that of the node that it claims to be; check its cluster and cluster-cert settings")
)

// peerOpinion is what the other members have reported to a node that has no leader, and so may have missed changes.
type peerOpinion struct {
	// addresses are the members according to the nodes that have a longer log.
	addresses []string
	// noLeader says that no other member knows a leader, or that none responds.
	noLeader bool
}

func opinionOf(own Report, reports []peerReport) *peerOpinion {
	opinion := &peerOpinion{noLeader: own.Leader == ""}
	for _, a := range reports {
		if a.Log != own.Log || !slices.Contains(addressesOf(own.Members), a.address) {
			continue
		}
		if opinion.noLeader = opinion.noLeader && a.Leader == ""; a.Record > own.Record {
			opinion.addresses = append(opinion.addresses, addressesOf(a.Members)...)
		}
	}
	return opinion
}

// peerPolicy decides which nodes may connect. A certificate proves a host and no port, so nodes on one host count as one.
type peerPolicy struct {
	members *record.Members
	peerOpinion
}

func (c *Cluster) policy() peerPolicy {
	c.mu.Lock()
	m, p := c.member, peerPolicy{members: c.lastMembers}
	c.mu.Unlock()
	if m == nil {
		return p
	}
	p.members = m.Status().Members
	if opinion := m.opinion.Load(); opinion != nil {
		p.peerOpinion = peerOpinion{opinion.addresses, opinion.noLeader && m.isStale()}
	}
	return p
}

func (p peerPolicy) allowed() []string { return append(addressesOf(p.members.Nodes), p.addresses...) }

func certifiesAny(certificate *x509.Certificate, addresses ...string) bool {
	return slices.ContainsFunc(addresses, func(address string) bool {
		host, _, err := net.SplitHostPort(address)
		return err == nil && certificate.VerifyHostname(host) == nil
	})
}

// checkMember is the check for everything except Raft's streams.
func (p peerPolicy) checkMember(caller *x509.Certificate) error {
	if !certifiesAny(caller, p.allowed()...) {
		return errNotMember
	}
	return nil
}

// checkStream also accepts a node that may have been added while this node was down, if no member can
// say otherwise: the two may be all that is left of the majority.
func (p peerPolicy) checkStream(caller *x509.Certificate, h hello) error {
	switch owner := p.members.WithID(h.From).Address; {
	case !certifiesAny(caller, h.Address), owner != "" && owner != h.Address:
		return errImpostor
	case slices.Contains(p.allowed(), h.Address):
		return nil
	case !p.noLeader, slices.Contains(p.members.RemovedNodes(), h.Address):
		return errNotMember
	case certifiesAny(caller, p.members.RemovedNodes()...):
		return p.checkMember(caller)
	}
	return nil
}

// certificateOf is for the cluster's port, whose handshake requires and verifies a client certificate.
func certificateOf(state tls.ConnectionState) *x509.Certificate { return state.PeerCertificates[0] }

// guard runs check now and at each change of the members, and closes the connection if it fails later.
// Call release in any case.
func (c *Cluster) guard(conn net.Conn, check func(peerPolicy) error) (release func(), _ error) {
	c.guarded.Store(conn, check)
	return func() { c.guarded.Delete(conn) }, check(c.policy())
}

func (c *Cluster) guardMember(conn *tls.Conn) (release func(), _ error) {
	caller := certificateOf(conn.ConnectionState())
	return c.guard(conn, func(p peerPolicy) error { return p.checkMember(caller) })
}

// dropRemoved closes the connections that would no longer pass their checks.
func (c *Cluster) dropRemoved() {
	p := c.policy()
	for conn, check := range c.guarded.Range {
		if check.(func(peerPolicy) error)(p) != nil {
			time.AfterFunc(removalGrace, func() { listener.Abort(conn.(net.Conn)) })
		}
	}
}

// forMembers rejects requests from non-members.
func (c *Cluster) forMembers(h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		release, err := c.guardMember(listener.ConnOf(r.Context()).(*tls.Conn))
		defer release()
		if err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		h(w, r)
	}
}
