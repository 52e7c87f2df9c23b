package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/api/definitions"
	"github.com/spoormq/spoor/test/harness"
)

func changesIn(t *testing.T, output string) (all []string) {
	t.Helper()
	for _, c := range harness.DecodeLines[definitions.Change](t, output) {
		all = append(all, fmt.Sprint(c.Change, " ", c.Kind, " ", c.Name))
	}
	return all
}

func TestTheDefinitionsOfAMomentAndWhatHasChangedSince(t *testing.T) {
	b := start(t)
	root, ch := b.web(guest), b.channel()
	b.tenant("hidden", "classified")
	ann, limited := b.enrol("ann", "management", "/", "history"), b.enrol("limited", "administrator", "/", "history")
	root.change(http.MethodPut, "users/bob", `{"password_hash":"`+quickHash+`","tags":""}`)
	ch.boundQueue("orders", "amq.topic", "order.*", nil)
	ch.boundQueue("steady", "amq.topic", "#", nil)
	ch.queue("resized", amqp.Table{"x-max-length": 5})
	root.change(http.MethodPut, "policies/%2F/ttl", `{"pattern":"^o","definition":{"message-ttl":1000}}`)
	then, thenInVHost := b.MustRun("definitions", "export"), b.MustRun("definitions", "export", "--vhost", "/")
	at := fmt.Sprint(b.State().Record)

	other := b.connect(ann.as).channel()
	other.must(other.QueueUnbind("orders", "order.*", "amq.topic", nil))
	other.must(other.QueueUnbind("steady", "#", "amq.topic", nil))
	other.must(other.QueueBind("steady", "#", "amq.topic", false, nil))
	other.must(errorOf(other.QueueDelete("resized", false, false, false)))
	other.queue("resized", amqp.Table{"x-max-length": 50})
	private := of(other.QueueDeclare("", false, false, true, false, nil)).must(t)
	other.must(other.QueueBind(private.Name, "#", "amq.topic", false, nil))
	middle := fmt.Sprint(b.State().Record)
	root.change(http.MethodPut, "policies/%2F/ttl", `{"pattern":"^o","definition":{"message-ttl":9}}`)
	root.change(http.MethodPut, "users/bob", `{"password":"another","tags":"monitoring"}`)
	root.change(http.MethodPut, "permissions/%2F/bob", `{"configure":"","write":"","read":".*"}`)
	root.change(http.MethodPut, "queues/hidden/classified", `{}`)

	mine := []string{"removed binding amq.topic -> orders", "changed queue resized", "changed policy ttl"}
	diff := b.MustRun("definitions", "diff", "--since", at, "--json")
	assert.Equal(t, append(mine[:3:3], "changed user bob", "added permission bob", "added queue classified"), changesIn(t, diff))
	changes := harness.DecodeLines[definitions.Change](t, diff)
	assert.Equal(t, [2]string{"ann", "guest"}, [2]string{changes[0].User, changes[2].Operator})
	assert.JSONEq(t, `{"tags":[]}`, string(changes[3].Old))
	assert.True(t, changes[3].PasswordChanged)
	assert.NotContains(t, diff, "hash")
	assert.Contains(t, b.MustRun("definitions", "diff", "--since", at), "- definition.message-ttl: 1000\n    + definition.message-ttl: 9\n")
	assert.Equal(t, mine[:2], changesIn(t, b.MustRun("definitions", "diff", "--since", at, "--until", middle, "--json")))
	assert.Len(t, changesIn(t, b.MustRun("definitions", "diff", "--since", at, "--until", middle, "--every", "--json")), 5)
	assert.Equal(t, mine, changesIn(t, ann.run("definitions", "diff", "--since", at, "--json")))
	assert.NotContains(t, ann.run("definitions", "diff", "--since", "1d", "--json"), "hidden")

	assert.Equal(t, thenInVHost, ann.run("definitions", "export", "--at", at))
	ann.expect(http.StatusForbidden, http.MethodGet, "history/definitions?vhost=hidden", "")
	assert.NotContains(t, root.get("history/definitions?at="+at), quickHash)
	assert.NotContains(t, fmt.Sprint(limited.items("definitions?at="+at)), "hidden")
	reads := len(b.Log("--type", "read"))
	assert.Equal(t, then, root.run("definitions", "export", "--at", at))
	assert.Len(t, b.Log("--type", "read"), reads+1, "reading password hashes is logged")

	for args, text := range map[string]string{
		"diff": "say since when", "diff --since 999999": "the log ends", "diff --since " + middle + " --until " + at: "swap",
		"diff --since 1 --vhost none": "does not exist", "export --at 999999": "the log ends", "export --at 1 --vhost hidden": "does not exist",
	} {
		r := b.Run(append([]string{"definitions"}, strings.Fields(args)...)...)
		assert.NotZero(t, r.Status, args)
		assert.Contains(t, r.Stderr, text)
	}
	b.Stop()
	assert.Equal(t, then, b.MustRun("definitions", "export", "--at", at))
	assert.Equal(t, diff, b.MustRun("definitions", "diff", "--since", at, "--json"))
}

// The changes between two moments turn the export of one into that of the other.
func TestADiffLeadsFromOneExportToTheOther(t *testing.T) {
	b := start(t)
	ch, w, random := b.channel(), b.enrol("ann", "management", "/", "history"), seeded(t)
	type moment struct {
		Record      uint64
		Definitions struct{ Queues, Bindings []map[string]any }
	}
	var moments []moment
	exists := map[string]bool{}
	for i := range 120 {
		queue, key := fmt.Sprint("q", random.IntN(4)), fmt.Sprint(random.IntN(3))
		switch action := random.IntN(5); {
		case !exists[queue]:
			exists[queue] = true
			ch.queue(queue, amqp.Table{"x-max-length": random.IntN(2)})
		case action == 0:
			delete(exists, queue)
			ch.must(errorOf(ch.QueueDelete(queue, false, false, false)))
		case action < 3:
			ch.must(ch.QueueBind(queue, key, "amq.direct", false, nil))
		default:
			ch.must(ch.QueueUnbind(queue, key, "amq.direct", nil))
		}
		if i%12 == 0 {
			moments = append(moments, harness.DecodeLines[struct{ Item moment }](t, w.get("history/definitions"))[0].Item)
		}
	}
	queue := func(name string, q map[string]any) string {
		return fmt.Sprint(name, q["arguments"].(map[string]any)["x-max-length"])
	}
	set := func(m moment) map[string]bool {
		all := map[string]bool{}
		for _, q := range m.Definitions.Queues {
			all[queue(q["name"].(string), q)] = true
		}
		for _, binding := range m.Definitions.Bindings {
			all[fmt.Sprint(binding)] = true
		}
		return all
	}
	for i, from := range moments {
		to, all := moments[i+random.IntN(len(moments)-i)], set(from)
		for _, item := range w.items(fmt.Sprintf("definitions-diff?since=%d&until=%d", from.Record, to.Record)) {
			for _, side := range []string{"old", "new"} {
				value, has := item[side].(map[string]any)
				if !has {
					continue
				}
				id := fmt.Sprint(value)
				if item["kind"] == "queue" {
					id = queue(item["name"].(string), value)
				}
				require.Equal(t, side == "old", all[id], "%s", of(json.Marshal(item)).must(t))
				if all[id] = true; side == "old" {
					delete(all, id)
				}
			}
		}
		require.Equal(t, set(to), all)
	}
}
