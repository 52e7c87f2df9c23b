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
)

// farewellTime lets a node that is removed at its own request get the answer.
const farewellTime = time.Second

var (
	errNotMember = errors.New("the caller's certificate is not that of a member of this cluster; see spoor cluster status, and spoor cluster add")
	errImpostor  = errors.New("the caller's certificate is not that of the node that it claims to be; check its cluster and cluster-cert settings")
)

// hearsay is what the other members have told a node that has no leader, and so may have missed changes.
type hearsay struct {
	// addresses are the members according to those with a longer log.
	addresses []string
	// noLeader says that none of them knows a leader, or that none answers.
	noLeader bool
}

func hearsayOf(own Report, answers []answer) *hearsay {
	h := &hearsay{noLeader: own.Leader == ""}
	for _, a := range answers {
		if a.Log != own.Log || !slices.Contains(addressesOf(own.Members), a.address) {
			continue
		}
		if h.noLeader = h.noLeader && a.Leader == ""; a.Record > own.Record {
			h.addresses = append(h.addresses, addressesOf(a.Members)...)
		}
	}
	return h
}

// trust says whom a node lets in. A certificate proves a host and no port, so nodes on one host count as one.
type trust struct {
	members *record.Members
	hearsay
}

func (c *Cluster) trust() trust {
	c.mu.Lock()
	m, t := c.member, trust{members: c.lastMembers}
	c.mu.Unlock()
	if m == nil {
		return t
	}
	view, _ := m.View()
	t.members = view.Members
	if h := m.hearsay.Load(); h != nil {
		t.hearsay = hearsay{h.addresses, h.noLeader && m.isStale()}
	}
	return t
}

func (t trust) allowed() []string { return append(addressesOf(t.members.Nodes), t.addresses...) }

func certifiesAny(certificate *x509.Certificate, addresses ...string) bool {
	return slices.ContainsFunc(addresses, func(address string) bool {
		host, _, err := net.SplitHostPort(address)
		return err == nil && certificate.VerifyHostname(host) == nil
	})
}

// checkMember is for all but Raft's streams.
func (t trust) checkMember(caller *x509.Certificate) error {
	if !certifiesAny(caller, t.allowed()...) {
		return errNotMember
	}
	return nil
}

// checkStream also lets in a node that may have been added while this one was away, if no member can
// tell: the two may be all that is left of the majority.
func (t trust) checkStream(caller *x509.Certificate, h hello) error {
	switch owner := t.members.WithID(h.From).Address; {
	case !certifiesAny(caller, h.Address), owner != "" && owner != h.Address:
		return errImpostor
	case slices.Contains(t.allowed(), h.Address):
		return nil
	case !t.noLeader, slices.Contains(t.members.RemovedNodes(), h.Address):
		return errNotMember
	case certifiesAny(caller, t.members.RemovedNodes()...):
		return t.checkMember(caller)
	}
	return nil
}

// certificateOf is for the cluster's port, whose handshake demands and verifies one.
func certificateOf(state tls.ConnectionState) *x509.Certificate { return state.PeerCertificates[0] }

// guard runs check now and at each change of the members, and closes the connection if it fails later.
// Call release in any case.
func (c *Cluster) guard(conn net.Conn, check func(trust) error) (release func(), _ error) {
	c.guarded.Store(conn, check)
	return func() { c.guarded.Delete(conn) }, check(c.trust())
}

func (c *Cluster) guardMember(conn *tls.Conn) (release func(), _ error) {
	caller := certificateOf(conn.ConnectionState())
	return c.guard(conn, func(t trust) error { return t.checkMember(caller) })
}

// dropRemoved closes the connections of those who would no longer be let in.
func (c *Cluster) dropRemoved() {
	t := c.trust()
	for conn, check := range c.guarded.Range {
		if check.(func(trust) error)(t) != nil {
			time.AfterFunc(farewellTime, func() { hangUp(conn.(net.Conn)) })
		}
	}
}

// forMembers refuses the requests of others.
func (c *Cluster) forMembers(h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		release, err := c.guardMember(r.Context().Value(connKey{}).(*tls.Conn))
		defer release()
		if err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		h(w, r)
	}
}
