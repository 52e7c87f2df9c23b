package broker

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/wire"
	"github.com/spoormq/spoor/wal"
)

// A rig is a broker on a real index, with a log in memory and a clock that
// moves only when it is told to.
type rig struct {
	t      *testing.T
	dir    string
	state  *index.State
	broker *Broker
	now    record.Time

	records  []wal.Record
	payloads map[record.Number][]byte
	// cold means that payloads have to be asked for.
	cold bool
	// budget, if set, is that of each step.
	budget int

	clients map[string]*client
	// seen has what the clients have been sent since it was last read.
	seen []string
}

type client struct {
	rig        *rig
	name       string
	connection *Connection
	open       map[uint16]bool
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, dir: t.TempDir(), now: 1e15, payloads: map[record.Number][]byte{}}
	r.start(nil)
	t.Cleanup(func() { r.broker.Close(); r.check(r.state.Close()) })
	return r
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) Add(n record.Number, t record.Time, rec record.Record, payload []byte) {
	r.records = append(r.records, wal.Record{Number: uint64(n), Time: int64(t), Body: record.Encode(rec)})
	if payload != nil {
		r.payloads[n] = payload
	}
}

func (r *rig) EndCommand() {}

func (r *rig) Payload(n record.Number) ([]byte, bool) { return r.payloads[n], !r.cold }

// fold returns the checkpoint in dir, with the rest of the log applied.
func (r *rig) fold(dir string) *index.State {
	state, err := index.Open(datadir.PartAt(dir))
	r.check(err)
	for _, rec := range r.records[state.Record():] {
		r.check(state.Fold(rec))
	}
	return state
}

func (r *rig) start(recovery *record.Recovery) {
	r.state, r.clients = r.fold(r.dir), map[string]*client{}
	r.broker = New(r.state, r, [32]byte{})
	r.broker.SetStepBudget(cmp.Or(r.budget, defaultStepBudget))
	r.do(func() { r.broker.Start(Beginning{Recovery: recovery, GuestPassword: []byte("hash")}) })
}

// crash loses all that the index has not flushed, and checks that the log gives it back.
func (r *rig) crash() {
	digest := r.state.Digest()
	r.broker.Close()
	r.check(r.state.Close())
	recovered := r.fold(r.dir)
	if got := recovered.Digest(); got != digest {
		r.t.Fatalf("the digest was %s at the crash, and is %s after recovery", digest, got)
	}
	r.check(recovered.Close())
	r.start(&record.Recovery{Last: record.Number(len(r.records))})
}

func (r *rig) checkpoint() {
	r.check(r.state.Checkpoint(wal.Position{Record: uint64(len(r.records))}))
}

func (r *rig) step(f func()) {
	r.t.Helper()
	r.now++
	effects, err := r.broker.Step(r.now, f)
	r.check(err)
	for i := range effects {
		effects[i].To.Post(effects[i : i+1])
	}
}

// do runs f as a task, to its end.
func (r *rig) do(f func()) {
	var done bool
	r.step(func() { r.broker.Run(func() { f(); done = true }) })
	for !done {
		r.step(r.broker.Ring)
	}
}

func (r *rig) wait(ms int64) {
	until := r.now.AddMillis(ms)
	for at := r.broker.NextAlarm(); at != 0 && at <= until; at = r.broker.NextAlarm() {
		r.now = max(r.now, at-1)
		r.step(r.broker.Ring)
	}
	r.now = max(r.now, until)
}

func (r *rig) supply() {
	payloads := map[record.Number][]byte{}
	for _, w := range r.broker.Wanted() {
		payloads[w.Message], payloads[w.Overlay] = r.payloads[w.Message], r.payloads[w.Overlay]
	}
	r.step(func() { r.broker.Supply(payloads) })
}

// client returns the connection of that name, opening it if need be.
func (r *rig) client(name string) *client {
	c := r.clients[name]
	if c == nil || c.connection.closed {
		c = &client{rig: r, name: name, open: map[uint16]bool{}}
		r.clients[name] = c
		r.step(func() {
			c.connection = r.broker.Connect(Client{
				ConnectionOpen: record.ConnectionOpen{VHost: "/", User: "guest"},
				Credential:     r.broker.Credential("guest"), ChannelMax: 10, CancelNotify: true, Outbox: c,
			})
		})
	}
	return c
}

// send hands over commands as one batch, on a channel that it opens if need be.
func (c *client) send(id uint16, commands ...Command) {
	if !c.open[id] {
		if c.connection.channels[id] != nil {
			commands = append([]Command{{Method: &wire.ChannelCloseOk{}}, {Method: &wire.ChannelOpen{}}}, commands...)
		} else {
			commands = append([]Command{{Method: &wire.ChannelOpen{}}}, commands...)
		}
	}
	for i := range commands {
		commands[i].Channel = id
	}
	for len(commands) > 0 {
		for c.connection.Busy() != nil {
			c.rig.step(c.rig.broker.Ring)
		}
		c.rig.step(func() { commands = c.rig.broker.Handle(c.connection, commands) })
	}
}

// Post notes what the client would see, leaving out replies that say nothing.
func (c *client) Post(effects []Effect) {
	for _, e := range effects {
		var line string
		switch m := e.Method.(type) {
		case nil:
			line = fmt.Sprintf("deliver %s to=%s tag=%d", c.rig.describe(e.Content), e.Consumer, e.Tag)
		case *wire.BasicGetOk:
			line = fmt.Sprintf("get %s tag=%d", c.rig.describe(e.Content), m.DeliveryTag)
		case *wire.BasicReturn:
			line = "return " + c.rig.describe(e.Content)
		case *wire.BasicAck:
			line = fmt.Sprintf("confirm up to %d", m.DeliveryTag)
		case *wire.BasicNack:
			line = fmt.Sprintf("refuse %d", m.DeliveryTag)
		case *wire.BasicCancel:
			line = "cancel " + m.ConsumerTag
		case *wire.BasicGetEmpty:
			line = "empty"
		case *wire.ChannelOpenOk:
			c.open[e.Channel] = true
		case *wire.ChannelCloseOk:
			c.open[e.Channel] = false
		case *wire.ChannelClose:
			c.open[e.Channel], line = false, "channel closed: "+m.Text
		case *wire.ConnectionClose:
			line = "connection closed: " + m.Text
		}
		if line != "" {
			c.rig.seen = append(c.rig.seen, line)
		}
	}
}

// describe gives a message's id, and in brackets what has happened to this copy.
func (r *rig) describe(c Content) string {
	changes := message.Changes{Overlay: r.payloads[c.Overlay], Delayed: c.Delayed, DeliveryCount: c.DeliveryCount, Stream: c.Stream, Offset: c.Offset}
	m, err := message.Restore(r.payloads[c.Message], changes)
	r.check(err)
	var notes []string
	if c.Redelivered {
		notes = append(notes, "redelivered")
	}
	for _, f := range m.Properties.Headers {
		switch f.Name {
		case "x-delivery-count", "x-delay", "x-stream-offset":
			notes = append(notes, fmt.Sprintf("%s=%v", f.Name, f.Value))
		case "x-death":
			for _, death := range f.Value.([]any) {
				d := death.(wire.Table)
				notes = append(notes, fmt.Sprintf("%v from %v ×%v", d[1].Value, d[2].Value, d[0].Value))
			}
		}
	}
	if len(notes) == 0 {
		return m.Properties.MessageID
	}
	return fmt.Sprintf("%s(%s)", m.Properties.MessageID, strings.Join(notes, ", "))
}

// show lists what each queue holds.
func (r *rig) show() string {
	var out bytes.Buffer
	for _, q := range r.state.Queues() {
		out.WriteString(q.Declared.Name)
		if q.Deleted != 0 {
			out.WriteString(" (deleted)")
		}
		for _, part := range []struct {
			name    string
			entries func(func(entry) bool)
		}{
			{"ready", q.Ready(0)}, {"unacked", r.state.UnackedFrom(q)}, {"waiting", q.Waiting()}, {"dying", q.Dying(&entry{})},
			{"parked", q.Parked(0)},
		} {
			var ids []string
			for e := range part.entries {
				ids = append(ids, r.describe(Content{Message: e.Message, Overlay: e.Overlay, Delayed: e.Delayed, Redelivered: e.Attempts > 0}))
			}
			if len(ids) > 0 {
				fmt.Fprintf(&out, " %s=%v", part.name, ids)
			}
		}
		out.WriteString("\n")
	}
	return out.String()
}
