package amqp

import (
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/server/listener"
)

func TestAReadEndsAtItsOwnDeadlineWhateverEarlierOnesHad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		c, b := &connection{socket: listener.NewConn(ours)}, make([]byte, 1)
		succeed := func(deadline time.Time, after time.Duration) {
			time.AfterFunc(after, func() { _, _ = io.WriteString(theirs, "x") })
			_, err := c.readBy(deadline, b)
			require.NoError(t, err)
		}
		for _, wait := range []time.Duration{time.Second, time.Hour} {
			succeed(time.Now().Add(time.Minute), 0)
			began := time.Now()
			_, err := c.readBy(began.Add(wait), b)
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			require.Equal(t, wait, time.Since(began))
		}
		succeed(time.Now().Add(time.Minute), 0)
		succeed(time.Time{}, time.Hour)
	})
}
