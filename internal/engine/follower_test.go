package engine

import (
	"net"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/auth"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
)

// follow returns a follower of the leader's log, which folds only when it gets a request.
func follow(t *testing.T, leader *testEngine, state *index.State) *Engine {
	e := New(Config{Manual: true})
	e.Load(leader.Storage(), state)
	require.NoError(t, e.Follow(t.Context()))
	return e
}

func TestAFollowerChecksLoginsAgainstAllThatIsCommitted(t *testing.T) {
	leader := startEngine(t, t.TempDir())
	state, err := index.Open(datadir.Dir(t.TempDir()).Index(), nil)
	require.NoError(t, err)
	defer state.Close()
	follower := follow(t, leader, state)
	logIn := func() error {
		_, err := follower.Authenticate(t.Context(), "ann", "guest", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		return err
	}

	hash, err := auth.GuestHash()
	require.NoError(t, err)
	require.NoError(t, leader.Do(t.Context(), func(b *broker.Broker) error { return b.AddUser("ann", nil, hash, record.Actor{}) }))
	require.NoError(t, logIn())
	require.NoError(t, leader.Do(t.Context(), func(b *broker.Broker) error { return b.DeleteUser("ann", record.Actor{}) }))
	require.ErrorIs(t, logIn(), errWrongLogin)
}

func TestAFollowersLoginCostsNothingForTheTopology(t *testing.T) {
	const queues = 2000
	leader := startEngine(t, t.TempDir())
	state, err := index.Open(datadir.Dir(t.TempDir()).Index(), nil)
	require.NoError(t, err)
	defer state.Close()
	follower := follow(t, leader, state)
	declared := 0
	declareAndLogIn := func(more int) {
		commands := make([]command.Op, more)
		for i := range commands {
			declared++
			commands[i] = &command.DeclareQueue{Queue: strconv.Itoa(declared)}
		}
		require.NoError(t, leader.Do(t.Context(), func(b *broker.Broker) error {
			_, err := b.Request(record.ConnectionOpen{VHost: "/", User: "guest"}, commands...)
			return err
		}))
		_, err := follower.AuthenticateCertificate(t.Context(), "guest", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		require.NoError(t, err)
	}
	declareAndLogIn(queues)
	require.Less(t, testing.AllocsPerRun(5, func() { declareAndLogIn(1) }), float64(queues))
}
