package service

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSilentConnectionsMakeWayAndBusyOnesDoNot(t *testing.T) {
	begun, finish := make(chan struct{}), make(chan struct{})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		begun <- struct{}{}
		<-finish
	}))
	server.Config.ConnState = newCrowd(2, nil).follow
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
