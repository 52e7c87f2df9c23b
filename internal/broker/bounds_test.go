package broker

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

func publishWithHeader(t *testing.T, exchange, name string, value any) request {
	method := &wire.BasicPublish{Exchange: exchange}
	p := field.Properties{Present: field.HasHeaders, Headers: field.Table{{Name: name, Value: value}}}
	m, err := message.Begin(message.Envelope{Exchange: exchange}, field.AppendProperties(nil, &p), 0, message.Salt{}, "")
	if err != nil {
		t.Fatal(err)
	}
	m.Seal()
	return request{Method: method, Message: m}
}

// A step that outgrew a block would stop the broker.
func TestLargeDeadLettersLeaveInSmallerSlices(t *testing.T) {
	const queues = 120
	r := newRig(t)
	r.run("queue dead")
	r.run("bind dead exchange=amq.direct")
	for i := range queues {
		r.run(fmt.Sprintf("queue q%d x-message-ttl=0 x-dead-letter-exchange=amq.direct", i))
		r.run(fmt.Sprintf("bind q%d exchange=amq.fanout", i))
	}
	before, size := len(r.records), 0
	r.client("").send(1, publishWithHeader(t, "amq.fanout", "CC", slices.Repeat([]any{strings.Repeat("k", 250)}, 500)))
	for _, written := range r.records[before:] {
		size += len(r.payloads[record.Number(written.Number)])
	}
	if size > 20<<20 {
		t.Errorf("one step wrote %d bytes of payloads", size)
	}
	r.wait(1)
	if got := r.broker.vhosts["/"].queues["dead"].ready(); got != queues {
		t.Errorf("%d of %d messages were dead-lettered", got, queues)
	}
}

func TestATransactionCountsWhatItsHeadersTakeInMemory(t *testing.T) {
	r := newRig(t)
	r.run("transactions")
	// Each of these is 120 kB on the wire, and 2 MB or more once it is parsed.
	r.client("").send(1, slices.Repeat([]request{publishWithHeader(t, "", "voids", make([]any, 120_000))}, 40)...)
	if seen := strings.Join(r.seen, ""); !strings.Contains(seen, "transaction too large") {
		t.Errorf("the client saw %q", seen)
	}
}
