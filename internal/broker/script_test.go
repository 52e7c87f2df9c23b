package broker

import (
	"cmp"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/spoormq/spoor/internal/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/wire"
)

// TestScripts runs the transcripts in testdata. Each case is some lines of
// commands and what the clients saw; go test -rewrite updates the latter.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var r *rig
		datadriven.RunTest(t, path, func(_ *testing.T, d *datadriven.TestData) string {
			if d.Cmd == "new" {
				r = newRig(t)
			}
			for line := range strings.Lines(d.Input) {
				r.broker.retriesPerDoubling = 1
				r.run(line)
			}
			seen := strings.Join(r.seen, "\n")
			r.seen = nil
			return seen
		})
	})
}

// A line is a verb, perhaps a name, and then flags and settings.
type line struct {
	name     string
	settings wire.Table
}

func (l line) has(name string) bool {
	_, ok := l.settings.Get(name)
	return ok
}

func (l line) text(name string) string {
	v, _ := l.settings.Get(name)
	if n, ok := v.(int64); ok {
		return strconv.FormatInt(n, 10)
	}
	s, _ := v.(string)
	return s
}

func (l line) number(name string) int64 {
	n, _ := strconv.ParseInt(cmp.Or(l.text(name), l.name), 10, 64)
	return n
}

// arguments returns the settings that are AMQP arguments or headers.
func (l line) arguments() (t wire.Table) {
	for _, f := range l.settings {
		if strings.HasPrefix(f.Name, "x-") || f.Name == "alternate-exchange" {
			t = append(t, f)
		}
	}
	return t
}

func parseLine(text string) (verb string, l line) {
	words := strings.Fields(text)
	if len(words) > 1 && !strings.Contains(words[1], "=") {
		l.name = words[1]
	}
	for _, word := range words[1:] {
		name, value, hasValue := strings.Cut(word, "=")
		f := wire.Field{Name: name, Value: value}
		if n, err := strconv.ParseInt(value, 10, 64); err == nil {
			f.Value = n
		} else if !hasValue {
			f.Value = true
		}
		l.settings = append(l.settings, f)
	}
	return words[0], l
}

func (r *rig) run(text string) {
	verb, l := parseLine(text)
	switch verb {
	case "wait":
		r.wait(l.number(""))
	case "checkpoint":
		r.checkpoint()
	case "crash":
		r.crash()
	case "restart":
		r.do(r.broker.Stop)
		r.broker.Close()
		r.check(r.state.Close())
		r.start(nil)
	case "cold", "warm":
		r.cold = verb == "cold"
	case "set", "clear":
		r.changeParameter(strings.Fields(text))
	case "fail":
		r.failDeliveries(l.name, l.number("times"))
	case "loop":
		r.loop(l)
	case "unpark":
		r.unpark(l.name)
	case "supply":
		r.supply()
	case "show":
		r.seen = append(r.seen, strings.TrimSpace(r.show()))
	case "lose":
		c := r.client(l.text("client"))
		r.step(func() { r.broker.Lose(c.connection, "gone") })
	case "credit":
		c := r.client(l.text("client"))
		r.step(func() { r.broker.Credit(c.connection, CreditWindow-c.connection.credit) })
	default:
		id, _ := strconv.Atoi(cmp.Or(l.text("channel"), "1"))
		r.client(l.text("client")).send(uint16(id), r.commands(verb, l)...)
	}
}

// changeParameter runs "set COMPONENT NAME JSON" or "clear COMPONENT NAME".
func (r *rig) changeParameter(words []string) {
	p := record.Parameter{Component: words[1], Name: words[2], Value: strings.Join(words[3:], " ")}
	if components[p.Component].inVHost {
		p.VHost = "/"
	}
	var err error
	r.step(func() {
		if words[0] == "set" {
			err = r.broker.SetParameter(p)
		} else {
			err = r.broker.ClearParameter(keyOf(&p), record.Actor{})
		}
	})
	if err != nil {
		r.seen = append(r.seen, err.Error())
	}
}

func (r *rig) commands(verb string, l line) (commands []Command) {
	if verb == "publish" {
		for id := range strings.SplitSeq(l.name, ",") {
			commands = append(commands, r.publishCommand(id, l))
		}
		return commands
	}
	tag := uint64(l.number(""))
	method := map[string]wire.Method{
		"queue": &wire.QueueDeclare{
			Queue: l.name, Durable: !l.has("transient"), Exclusive: l.has("exclusive"), AutoDelete: l.has("auto-delete"), Arguments: l.arguments(),
		},
		"exchange": &wire.ExchangeDeclare{
			Exchange: l.name, Type: l.text("type"), Durable: !l.has("transient"), AutoDelete: l.has("auto-delete"), Arguments: l.arguments(),
		},
		"bind":            &wire.QueueBind{Queue: l.name, Exchange: l.text("exchange"), RoutingKey: l.text("key"), Arguments: l.arguments()},
		"unbind":          &wire.QueueUnbind{Queue: l.name, Exchange: l.text("exchange"), RoutingKey: l.text("key"), Arguments: l.arguments()},
		"bind-exchange":   &wire.ExchangeBind{Destination: l.name, Source: l.text("exchange"), RoutingKey: l.text("key")},
		"delete":          &wire.QueueDelete{Queue: l.name, IfEmpty: l.has("if-empty")},
		"delete-exchange": &wire.ExchangeDelete{Exchange: l.name},
		"purge":           &wire.QueuePurge{Queue: l.name},
		"qos":             &wire.BasicQos{PrefetchCount: uint16(tag), Global: l.has("global")},
		"consume":         &wire.BasicConsume{Queue: l.name, ConsumerTag: cmp.Or(l.text("as"), "c"), NoAck: l.has("auto"), Arguments: l.arguments()},
		"cancel":          &wire.BasicCancel{ConsumerTag: l.name},
		"get":             &wire.BasicGet{Queue: l.name, NoAck: l.has("auto")},
		"ack":             &wire.BasicAck{DeliveryTag: tag, Multiple: l.has("multiple")},
		"nack":            &wire.BasicNack{DeliveryTag: tag, Multiple: l.has("multiple"), Requeue: l.has("requeue")},
		"reject":          &wire.BasicReject{DeliveryTag: tag, Requeue: l.has("requeue")},
		"recover":         &wire.BasicRecover{Requeue: true},
		"confirms":        &wire.ConfirmSelect{},
		"transactions":    &wire.TxSelect{},
		"commit":          &wire.TxCommit{},
		"rollback":        &wire.TxRollback{},
		"close":           &wire.ChannelClose{},
	}[verb]
	if method == nil {
		r.t.Fatalf("unknown verb %q", verb)
	}
	return []Command{{Method: method}}
}

func (r *rig) publishCommand(id string, l line) Command {
	priority, _ := strconv.Atoi(l.text("priority"))
	size, _ := strconv.Atoi(l.text("size"))
	p := wire.Properties{
		Present:   wire.HasMessageID | wire.HasDeliveryMode | wire.HasPriority | wire.HasHeaders,
		MessageID: id, DeliveryMode: 2, Priority: uint8(priority), Headers: l.arguments(), Expiration: l.text("expiration"),
	}
	if l.has("transient") {
		p.DeliveryMode = 1
	}
	if l.has("expiration") {
		p.Present |= wire.HasExpiration
	}
	method := &wire.BasicPublish{Exchange: l.text("exchange"), RoutingKey: l.text("key"), Mandatory: l.has("mandatory")}
	m, err := message.Begin(method, wire.AppendProperties(nil, &p), size, message.Salt{}, "")
	if err == nil {
		m.Append(make([]byte, size))
		m.Seal()
	}
	return Command{Method: method, Message: m, Err: err}
}

func TestOnlyAPublisherWhoseConsumersAreBeingServedOutrunsThem(t *testing.T) {
	r := newRig(t)
	outruns := func(want bool, lines ...string) {
		t.Helper()
		for _, line := range lines {
			r.run(line)
		}
		if got := r.client("").connection.Outruns(); got != want {
			t.Errorf("after %q: %v", lines[len(lines)-1], got)
		}
	}
	outruns(false, "queue q", "queue other", "publish "+strings.Repeat("m,", 2*lagDepth)+"m key=q", "publish m key=q")
	outruns(true, "qos 1", "consume q", "publish m key=q")
	outruns(false, "publish m key=other")
	outruns(true, "wait 100", "publish m key=q")
	outruns(false, "publish m key=q")
}

// No step may cost time in proportion to a backlog.
func TestABacklogLeavesInSlices(t *testing.T) {
	const backlog = 3*record.MaxItems + 5
	r := newRig(t)
	r.run("queue dead")
	r.run("queue q x-message-ttl=1000 x-dead-letter-exchange= x-dead-letter-routing-key=dead")
	r.run("publish " + strings.Repeat("m,", backlog-1) + "m key=q")
	r.checkpoint()
	r.now = r.now.AddMillis(2000)
	for r.broker.NextAlarm() != 0 {
		before := len(r.records)
		if r.step(r.broker.Ring); len(r.records)-before > defaultStepBudget+10 {
			t.Fatalf("one step wrote %d records", len(r.records)-before)
		}
	}
	if got := r.broker.vhosts["/"].queues["dead"].ready(); got != backlog {
		t.Errorf("%d of %d messages were dead-lettered", got, backlog)
	}
}
