// Package clienttls ends a client's TLS, on the node that serves the client or on one that relays it.
package clienttls

import (
	"context"
	"crypto/tls"
	"crypto/x509"
)

// Settings say how a listener's connections are secured.
type Settings struct {
	Config *tls.Config
	// User returns the name of the user whom a verified certificate stands for.
	User func(*x509.Certificate) (string, error)
}

// Secured is what a TLS handshake has shown of a client. The zero value is no TLS.
type Secured struct {
	Version string
	// Certified says that it has a verified certificate. That names User, or else Problem says why not.
	Certified     bool
	User, Problem string
}

// Handshake secures a client's socket, for which it must have been made with t.Config.
func (t *Settings) Handshake(ctx context.Context, socket *tls.Conn) (s Secured, _ error) {
	if err := socket.HandshakeContext(ctx); err != nil {
		return s, err
	}
	state := socket.ConnectionState()
	if s.Version, s.Certified = tls.VersionName(state.Version), len(state.VerifiedChains) > 0; s.Certified {
		var err error
		if s.User, err = t.User(state.VerifiedChains[0][0]); err != nil {
			s.Problem = err.Error()
		}
	}
	return s, nil
}
