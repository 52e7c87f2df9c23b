package server

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/spoormq/spoor/internal/server/listener"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestIdleConnectionsAreEvictedAndBusyOnesAreNot(t *testing.T) {
	begun, finish := make(chan struct{}), make(chan struct{})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		begun <- struct{}{}
		<-finish
	}))
	server.Config.ConnState = newConnLimiter(2, nil).onConnState
	server.Start()
	defer server.Close()
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		return conn
	}
	ask := func(conn net.Conn) {
		_, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: spoor\r\n\r\n")
		require.NoError(t, err)
		<-begun
	}
	assertClosed := func(conn net.Conn) {
		t.Helper()
		_, err := conn.Read(make([]byte, 1))
		assert.ErrorIs(t, err, io.EOF)
	}

	oldest, second, third := dial(), dial(), dial()
	assertClosed(oldest)
	ask(second)
	fourth := dial()
	assertClosed(third)
	ask(fourth)
	assertClosed(dial())

	close(finish)
	for _, conn := range []net.Conn{second, fourth} {
		status, err := bufio.NewReader(conn).ReadString('\n')
		assert.NoError(t, err)
		assert.Equal(t, "HTTP/1.1 200 OK\r\n", status)
	}
}

func TestAConnectionThatStallsInItsBodyIsEvicted(t *testing.T) {
	crowd, begun := newConnLimiter(1, nil), make(chan struct{}, 2)
	server := httptest.NewUnstartedServer(crowd.trackBodies(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		begun <- struct{}{}
		_, _ = io.Copy(io.Discard, r.Body)
	})))
	server.Config.ConnState, server.Config.ConnContext = crowd.onConnState, listener.WithConn
	server.Start()
	defer server.Close()
	stalled, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	defer stalled.Close()
	_, err = io.WriteString(stalled, "PUT / HTTP/1.1\r\nHost: spoor\r\nContent-Length: 2\r\n\r\n{")
	require.NoError(t, err)
	<-begun

	response, err := server.Client().Get(server.URL)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, http.StatusOK, response.StatusCode)
}
