package amqp

import (
	"context"
	"crypto/tls"
	"errors"

	"github.com/spoormq/spoor/internal/auth/clienttls"
	"github.com/spoormq/spoor/internal/broker"
)

// external is the mechanism by which a client logs in with its certificate.
const external = "EXTERNAL"

// relayed is a socket from another node, where the client has connected and any TLS has ended.
type relayed interface {
	Secured() clienttls.Secured
	// UsesTLS reports whether the socket itself does, to the client or to that node.
	UsesTLS() bool
}

func (c *connection) usesTLS() bool {
	if c.secure != nil {
		return true
	}
	socket, ok := c.socket.(patient).Conn.(relayed)
	return ok && socket.UsesTLS()
}

func (c *connection) agreeOnTLS() (clienttls.Secured, error) {
	if socket, ok := c.socket.(*tls.Conn); ok {
		return c.secure.Handshake(c.ctx, socket)
	}
	if socket, ok := c.socket.(patient).Conn.(relayed); ok {
		return socket.Secured(), nil
	}
	return clienttls.Secured{}, nil
}

// logInByCertificate ignores the client's response, as RabbitMQ does: only the certificate says who it is.
func (c *connection) logInByCertificate(ctx context.Context, client *broker.Client, secured clienttls.Secured) (err error) {
	switch {
	case !secured.Certified:
		return errors.New("it needs TLS, and a client certificate from an authority that the broker trusts")
	case secured.Problem != "":
		return errors.New(secured.Problem)
	}
	client.User = secured.User
	client.Credential, err = c.engine.Recognize(ctx, client.User, c.socket.RemoteAddr())
	return err
}
