package broker

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/memory"
)

func (r *rig) saw(text string) int { return strings.Count(strings.Join(r.seen, "\n"), text) }

func TestIdleTransactionsMakeWayOnlyWhenTheirMemoryRunsOut(t *testing.T) {
	r := newRig(t)
	r.broker.LimitMemory(memory.New(25 << 20)) // 1 MiB for transactions
	stage := func(name string, size int) {
		r.client(name).send(1, request{Method: &wire.TxSelect{}}, publishWithHeader(t, "", "padding", make([]byte, size)))
	}
	for _, name := range strings.Split("abcd", "") {
		stage(name, 100<<10)
	}
	r.run("wait 60000")
	require.Zero(t, r.saw("transaction"))

	stage("e", 100<<10)
	stage("f", 100<<10)
	require.Equal(t, 1, r.saw("all connections together"))
	stage("tiny", 100)
	require.Equal(t, 1, r.saw("all connections together"))

	r.run("wait 1000")
	require.Equal(t, 1, r.saw("it was idle"))
	stage("g", 50<<10)
	require.Equal(t, 1, r.saw("all connections together"))
}

func TestChannelsLeaveRoomForNewConnections(t *testing.T) {
	r := newRig(t)
	budget := memory.New(1 << 20)
	r.broker.LimitMemory(budget)
	for i := 0; i < 300 && r.saw("have used up") == 0; i++ {
		r.client(strconv.Itoa(i/10)).send(uint16(i%10+1), request{Method: &wire.BasicQos{}})
	}
	require.InDelta(t, budget.Size(memory.Connections)/8*7, r.broker.MemoryUsed(memory.Connections), 10*channelWeight)
	r.client("newcomer").send(1, request{Method: &wire.BasicQos{}})
	require.Equal(t, 1, r.saw("connections and channels have used up"))
}

func TestCongestionRationsDeliveries(t *testing.T) {
	r := newRig(t)
	r.run("queue q")
	for range 100 {
		r.run("publish m key=q")
	}
	r.broker.SetCongested(true)
	r.run("consume q")
	require.EqualValues(t, event.ThrottledDeliveries, r.broker.Queues("/", "q")[0].Unacked)
}

func TestParametersAndVirtualHostsKeepToTheirAllowances(t *testing.T) {
	r := newRig(t)
	r.broker.LimitMemory(memory.New(8 << 20))
	large := `"` + strings.Repeat("x", 30_000) + `"`
	require.Empty(t, r.runAll("set global a "+large, "set global a 1", "set global b "+large))
	refusal := r.runAll("set global c " + large)
	require.Len(t, refusal, 1)
	require.Contains(t, refusal[0], "parameters have used up their")
	require.Empty(t, r.runAll("clear global b", "set global c "+large))

	weight := r.broker.memory.parameters
	r.crash()
	require.Equal(t, weight, r.broker.memory.parameters)

	r.broker.LimitMemory(memory.New(8 << 20))
	var err error
	for i := 0; i < 1000 && err == nil; i++ {
		r.step(func() { err = r.broker.AddVHost(strconv.Itoa(i), record.Actor{}) })
	}
	require.ErrorContains(t, err, "have used up their")
}
