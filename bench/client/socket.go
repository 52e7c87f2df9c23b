package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"
)

// defaultPorts has the port of each scheme that a broker's URL may have.
var defaultPorts = map[string]string{"amqp": "5672", "amqps": "5671", ValkeyScheme: "6379"}

// ParseURL checks a broker's URL. Its error omits the URL, which may contain a password.
func ParseURL(brokerURL string) (*url.URL, error) {
	u, err := url.Parse(brokerURL)
	if err != nil || defaultPorts[u.Scheme] == "" || u.Hostname() == "" || u.RawQuery != "" ||
		u.Scheme == ValkeyScheme && (u.User != nil || u.Path != "") {
		return nil, errors.New("the broker's URL must look like amqp[s]://user:password@host:port/vhost, or valkey://host:port")
	}
	return u, nil
}

// A Stream is the socket of a connection in either protocol.
type Stream struct {
	Socket  net.Conn
	Timeout time.Duration
	// ReadRate limits reading to this many bytes a second; 0 is no limit.
	ReadRate int

	lastRead     time.Time
	stopWatching func() bool
}

// dialStream returns a stream that is closed when ctx ends.
func dialStream(ctx context.Context, u *url.URL, timeout time.Duration) (*Stream, error) {
	tcp := &net.Dialer{Timeout: timeout}
	connect := tcp.DialContext
	if u.Scheme == "amqps" {
		connect = (&tls.Dialer{NetDialer: tcp}).DialContext
	}
	socket, err := connect(ctx, "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme])))
	if err != nil {
		return nil, fmt.Errorf("cannot reach the broker: %w; check that it runs, and that this is its port", err)
	}
	if plain, ok := socket.(*net.TCPConn); ok {
		if socket, err = withRawIO(plain); err != nil {
			return nil, errors.Join(err, plain.Close())
		}
	}
	return &Stream{Socket: socket, Timeout: timeout, stopWatching: context.AfterFunc(ctx, func() { socket.Close() })}, nil
}

// slowRead is the most that one read takes under a ReadRate.
const slowRead = 256 << 10

// Read reads the clock once for all the messages that come in one read.
func (s *Stream) Read(b []byte) (int, error) {
	if s.ReadRate > 0 {
		b = b[:min(len(b), slowRead)]
	}
	n, err := s.Socket.Read(b)
	if s.ReadRate > 0 {
		time.Sleep(time.Duration(n) * time.Second / time.Duration(s.ReadRate))
	}
	s.lastRead = time.Now()
	return n, err
}

// LastRead returns when the latest read from the socket returned.
func (s *Stream) LastRead() time.Time { return s.lastRead }

// Write sends whole frames or commands.
func (s *Stream) Write(encoded []byte) error {
	_, err := s.Socket.Write(encoded)
	return err
}

// Abort closes the socket without a close handshake.
func (s *Stream) Abort() {
	s.stopWatching()
	s.Socket.Close()
}
