package listener

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"time"
)

const tlsTimeout = 10 * time.Second

// TLS says how a listener's connections are secured.
type TLS struct {
	Config *tls.Config
	// User returns the name of the user whom a verified certificate stands for.
	User func(*x509.Certificate) (string, error)
}

// TLSInfo is what a TLS handshake has shown of a client. The zero value is no TLS.
// Nodes send it to each other as JSON, so the fields must keep their names.
type TLSInfo struct {
	Version string
	// Certified says that the client has a verified certificate. That names User, or else Problem says why not.
	Certified     bool
	User, Problem string
}

// handshake sets c.TLS. It does nothing if t is nil.
func (t *TLS) handshake(ctx context.Context, c *Conn) error {
	if t == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, tlsTimeout)
	defer cancel()
	secured := c.Conn.(*tls.Conn)
	if err := secured.HandshakeContext(ctx); err != nil {
		return err
	}
	state := secured.ConnectionState()
	if c.TLS.Version, c.TLS.Certified = tls.VersionName(state.Version), len(state.VerifiedChains) > 0; c.TLS.Certified {
		var err error
		if c.TLS.User, err = t.User(state.VerifiedChains[0][0]); err != nil {
			c.TLS.Problem = err.Error()
		}
	}
	return nil
}
