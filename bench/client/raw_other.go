//go:build !linux

package client

import "net"

func withRawIO(socket *net.TCPConn) (net.Conn, error) { return socket, nil }
