package test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSettingAPolicyListsTheQueuesThatItSkips(t *testing.T) {
	b := start(t)
	w, ch := b.web(guest), b.channel()
	ch.queue("jobs", nil)
	ch.queue("other", nil)
	ch.queue("jobs.safe", quorum(nil))
	const (
		policy = `{"pattern":"^jobs","definition":{"delivery-limit":2,"max-length":9}}`
		passed = `{"passed_over":[{"type":"classic","keys":["delivery-limit"],"queues":["jobs"]}]}`
	)
	for _, path := range []string{"policies/%2F/p", "operator-policies/%2F/p"} {
		assert.JSONEq(t, passed, w.expect(201, "PUT", path, policy))
		assert.JSONEq(t, passed, w.expect(200, "PUT", path, policy))
	}
	assert.JSONEq(t, `[{"name":"jobs","policy":null},{"name":"jobs.safe","policy":"p"}]`, w.get("queues?name=jobs&columns=name,policy"))

	ch.fill("jobs", "a")
	ch.must(ch.take("jobs", "a").Nack(false, true))
	for range 3 {
		ch.must(ch.take("jobs", starred("a", true)).Nack(false, true))
	}
	ch.requireHolds("jobs", starred("a", true))
	w.expect(204, "PUT", "policies/%2F/p", `{"pattern":"^jobs","definition":{"max-length":9}}`)
}

func TestPatternsMayLookAhead(t *testing.T) {
	b := start(t)
	w, ch := b.web(guest), b.channel()
	ch.queue("jobs", nil)
	ch.queue("secret.jobs", nil)
	assert.JSONEq(t, `[{"name":"jobs"}]`, w.get("queues?columns=name&use_regex=true&name="+url.QueryEscape(`^(?!SECRET\.)`)))
	ch.queue(strings.Repeat("a", 200)+"!", nil)
	assert.Contains(t, w.expect(400, "GET", "queues?use_regex=true&name="+url.QueryEscape(`^(?!(a|aa)+\1$)`), ""), "takes too long")

	w.expect(204, "PUT", "permissions/%2F/guest", `{"configure":"^(?!secret\\.).*","write":".*","read":".*"}`)
	b.Restart()
	ch = b.channel()
	ch.queue("more", nil)
	requireReply(t, ch.tryQueue("secret.more", nil), 403, "configure access")
}
