package broker

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

// TestScripts runs the transcripts in testdata. Each case is some lines of
// commands and what the clients saw; go test -rewrite updates the latter.
//
// A case headed "new" starts a fresh broker and shows only deliveries, confirms
// and errors. One headed "exact" starts a fresh broker and shows, under each
// line, every record logged and every reply sent. With "exact manual" the
// script must open its connections and channels itself. Any other heading
// continues with the same broker. A line that starts with "given" shows only errors.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var r *rig
		datadriven.RunTest(t, path, func(_ *testing.T, d *datadriven.TestData) string {
			if d.Cmd == "new" || d.Cmd == "exact" {
				r = newRig(t)
				r.exact, r.manual = d.Cmd == "exact", d.HasArg("manual")
			}
			for line := range strings.Lines(d.Input) {
				r.broker.retriesPerDoubling = 1
				if setup, ok := strings.CutPrefix(line, "given "); ok {
					r.quietly(func() { r.run(setup) })
					continue
				}
				if r.exact {
					r.seen = append(r.seen, strings.TrimSpace(line))
				}
				r.run(line)
			}
			seen := strings.Join(r.seen, "\n")
			r.seen = nil
			return seen
		})
	})
}

// quietly runs f, and leaves all but errors out of the transcript.
func (r *rig) quietly(f func()) {
	exact, before := r.exact, len(r.seen)
	r.exact = false
	f()
	others := slices.DeleteFunc(r.seen[before:], func(s string) bool { return !strings.Contains(s, " closed: ") })
	r.exact, r.seen = exact, r.seen[:before+len(others)]
}

// A line is a verb, perhaps a name, and then flags and settings.
type line struct {
	name     string
	settings field.Table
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
func (l line) arguments() (t field.Table) {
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
		f := field.Field{Name: name, Value: value}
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
	if strings.ContainsAny(verb, "./") {
		r.sendMethods(text)
		return
	}
	switch verb {
	case "connect":
		r.connect(l.name, l)
	case "user":
		r.do(func() {
			r.check(r.broker.PutUser(l.name, strings.Fields(l.text("tag")), []byte("hash"), record.Actor{}))
		})
	case "delete-user":
		r.do(func() { r.check(r.broker.DeleteUser(l.name, record.Actor{})) })
	case "grant":
		grant := record.Grant{User: l.name, VHost: "/", Configure: l.text("configure"), Write: l.text("write"), Read: l.text("read")}
		r.do(func() { r.check(r.broker.Grant(grant)) })
	case "revoke":
		r.do(func() { r.check(r.broker.Revoke(l.name, "/", record.Actor{})) })
	case "block":
		c := r.client(l.name)
		r.step(func() { r.broker.SetBlocked(c.connection, l.text("reason")) })
	case "stop":
		r.do(r.broker.Stop)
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
	case "pause", "resume":
		r.pauseOrResume(verb, l.name)
	case "discard":
		r.discardFirst(l.name)
	case "supply":
		r.supply()
	case "show":
		r.seen = append(r.seen, strings.TrimSpace(r.show()))
	case "lose":
		c := r.client(l.text("client"))
		r.step(func() { r.broker.Disconnected(c.connection, "gone") })
	case "credit":
		c := r.client(l.text("client"))
		r.step(func() { r.broker.Credit(c.connection, event.CreditWindow-c.connection.credit) })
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
	for r.broker.NextTimer() != 0 {
		before := len(r.records)
		if r.step(r.broker.RunTimers); len(r.records)-before > defaultStepBudget+10 {
			t.Fatalf("one step wrote %d records", len(r.records)-before)
		}
	}
	if got := r.broker.vhosts["/"].queues["dead"].ready(); got != backlog {
		t.Errorf("%d of %d messages were dead-lettered", got, backlog)
	}
}
