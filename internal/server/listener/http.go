package listener

import (
	"context"
	"net"
)

type connKey struct{}

// WithConn is the ConnContext of the broker's HTTP servers. It lets a handler's caller disconnect a slow client.
func WithConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// ConnOf returns the connection that WithConn has put into a request's context, or nil.
func ConnOf(ctx context.Context) net.Conn {
	conn, _ := ctx.Value(connKey{}).(net.Conn)
	return conn
}
