package broker

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/record"
)

func TestARequestHasItsUsersPermissionsAndLeavesNothingOpen(t *testing.T) {
	r := newRig(t)
	r.run("queue jobs")
	r.run("queue secret")
	r.run("publish a key=jobs")
	r.run(`set vhost-limits limits {"max-connections":1}`)
	b := r.broker
	r.step(func() {
		r.check(b.AddUser("ann", nil, []byte("hash"), record.Actor{}))
		r.check(b.Grant(record.Grant{User: "ann", VHost: "/", Read: "^jobs$"}))
		answers, err := b.Request(record.ConnectionOpen{User: "ann", VHost: "/"},
			&command.Get{Queue: "jobs"}, &command.PurgeQueue{Queue: "secret"})
		require.Len(t, answers, 1)
		require.IsType(t, event.Got{}, answers[0].Body)
		require.ErrorContains(t, err, "read access to queue 'secret'")

		refused := b.Connect(Client{ConnectionOpen: record.ConnectionOpen{User: "ann", VHost: "/"}, Credential: b.Credential("ann")})
		require.True(t, refused.closed)
	})
	require.Equal(t, 1, b.ConnectionCount())
	jobs := b.Queues("/", "jobs")[0]
	require.Equal(t, uint64(1), jobs.Ready)
	require.Equal(t, Traffic{Published: 1, Got: 1}, jobs.Traffic)
	all, byVHost := b.Scan(nil).Traffic()
	require.Equal(t, Traffic{Published: 1, Got: 1, Declared: 2}, all)
	require.Equal(t, &all, byVHost["/"])
}

func TestPowersOutlastAChangeOfPatternsAndGoWithTheUser(t *testing.T) {
	r := newRig(t)
	r.run(`set user-limits guest {"max-channels":1}`)
	r.step(func() {
		r.check(r.broker.SetPowers("guest", "/", record.MayReplay, record.Actor{}))
		r.check(r.broker.Grant(record.Grant{User: "guest", VHost: "/", Powers: record.AllPowers}))
	})
	r.crash()
	require.Equal(t, record.MayReplay, r.broker.Users("guest")[0].Grants["/"].Powers)
	r.step(func() { r.check(r.broker.DeleteUser("guest", record.Actor{})) })
	require.Empty(t, r.broker.parameters)
}
