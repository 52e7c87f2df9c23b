package broker

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

// mirrored returns all that a mirror promises to describe.
func mirrored(b *Broker) (all []string) {
	s := b.Scan(nil)
	for _, v := range Sorted(s.VHosts(Any)) {
		all = append(all, fmt.Sprintln("vhost", v.Name, v.Record))
	}
	for _, u := range Sorted(s.Users(Any)) {
		grants := map[string]record.Grant{}
		for vhost, g := range u.Grants {
			grants[vhost] = *g
		}
		all = append(all, fmt.Sprintln("user", u.Name, u.Credential, u.Tags, grants))
	}
	for _, p := range Sorted(s.Parameters()) {
		all = append(all, fmt.Sprintln(*p.Parameter))
	}
	for _, q := range Sorted(s.Queues(Any, Any)) {
		all = append(all, fmt.Sprintln("queue", q.VHost, q.Name, q.Number, q.Type))
	}
	return append(all, fmt.Sprintln("connections", b.ConnectionCount()))
}

func TestAMirrorKeepsUpWithItsLeader(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	state, err := index.Open(t.TempDir(), nil)
	require.NoError(t, err)
	defer state.Close()
	mirror := NewFollower(state)
	// A queue that is deleted while a client holds one of its messages stays in force.
	r.runAll("queue held", "publish a key=held", "get held", "delete held", "queue held")

	for i := range 2000 {
		b, by := r.broker, record.Actor{}
		user, vhost, queue := fmt.Sprint("u", random.IntN(2)), fmt.Sprint("v", random.IntN(2)), fmt.Sprint("q", random.IntN(3))
		visit := func(op command.Op) error {
			_, err := b.Request(record.ConnectionOpen{VHost: vhost, User: user}, op)
			return err
		}
		adding := []func() error{
			func() error { return b.AddVHost(vhost, by) },
			func() error { return b.PutUser(user, []string{fmt.Sprint(i)}, []byte("hash"), by) },
			func() error { return b.GrantAll(record.FullGrant(user, vhost)) },
			func() error {
				return b.SetParameter(record.Parameter{Component: Global, Name: queue, Value: fmt.Sprint(i)})
			},
			func() error {
				return visit(&command.DeclareQueue{Queue: queue, Durable: true, Arguments: field.Table{{Name: "x-queue-type", Value: queueKinds[i%2]}}})
			},
		}
		removing := []func() error{
			func() error { return b.DeleteVHost(vhost, by) },
			func() error { return b.DeleteUser(user, by) },
			func() error { return b.Revoke(user, vhost, by) },
			func() error { return b.ClearParameter(ParameterKey{Component: Global, Name: queue}, by) },
			func() error { return visit(&command.DeleteQueue{Queue: queue}) },
		}
		changes := map[bool][]func() error{true: removing, false: adding}[random.IntN(5) == 0]
		// Many are refused, and change nothing.
		r.do(func() { _ = changes[random.IntN(len(changes))]() })
		for _, stored := range r.records[state.Record():] {
			require.NoError(t, state.Fold(stored))
		}
		require.Equal(t, mirrored(b), mirrored(mirror), "after change %d", i)
	}
	require.Equal(t, mirrored(r.broker), mirrored(NewFollower(state)), "one that begins late")
}
