package listener

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/resource/memory"
)

func TestChannelsWithinTheirReserveKeepNoConnectionOut(t *testing.T) {
	budget := memory.New(512 << 20)
	limits, conn := NewLimits(0, budget), NewConn(&net.TCPConn{})
	var releases []func()
	admit := func() bool {
		release, err := limits.reserve(conn, plainWeight)
		if err == nil {
			releases = append(releases, release)
		}
		return err == nil
	}
	for admit() {
	}
	channels := budget.ChannelReserve()
	budget.Track(memory.Connections, func() int { return channels })
	releases[0]()
	require.True(t, admit(), "it takes the memory of one that has left")
	require.False(t, admit())
	releases[1]()
	channels += plainWeight
	require.False(t, admit())
}
