package test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// A virtual host is often minutes old when its dead letters, which are days old, are moved in.
func TestATenantsTimesSelectAmongDeadLettersOlderThanTheVHost(t *testing.T) {
	b := start(t)
	ch := b.tenant("shop", "plain")
	ch.queue("dead", nil)
	for id, age := range map[string]time.Duration{"old": 72 * time.Hour, "new": time.Minute} {
		death := amqp.Table{"queue": "jobs", "reason": "rejected", "time": time.Now().Add(-age)}
		ch.send("", "dead", messageWith(id, amqp.Table{"x-death": []any{death}}))
	}
	ann := b.enrol("ann", "management", "shop", "history,payloads,replay,discard")
	for bound, want := range map[string]string{"--since=1h": "new", "--until=1d": "old"} {
		for _, command := range [][]string{{"failures", "--queue=dead"}, {"discard", "--queue=dead"}, {"state", "--messages", "--queue=dead"},
			{"replay", "--remove-from=dead", "--to=dead"}} {
			output := ann.run(append(command, bound, "--json")...)
			require.Contains(t, output, `"message_id":"`+want+`"`, command, bound)
			require.Equal(t, 1, strings.Count(output, `"message_id"`), command, bound)
		}
	}
}

func TestASearchOfAQueueNeedsPayloadsInThatQueuesVHost(t *testing.T) {
	b := start(t)
	b.tenant("shop", "classified")
	admin := b.enrol("root", "administrator", "/", "history,payloads")
	admin.empower("shop", "history")
	require.Len(t, admin.items("messages?queue=jobs"), 1)
	admin.expect(http.StatusForbidden, http.MethodGet, "history/messages?vhost=shop&queue=jobs&search=classified", "")
	admin.expect(http.StatusNotFound, http.MethodGet, "history/messages?queue=jobs&search=classified", "")
}

func TestAnOperationRefusesWhatItWouldIgnore(t *testing.T) {
	b := start(t)
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.fill("jobs", "a", "b")
	for request, says := range map[string]string{
		operation("run-replay", "", "remove_from", "jobs", "to", "jobs", "as_of", "1"): `run-replay does not take the parameter \"as_of\"`,
		operation("discard", "queue=jobs&message_id=a", "to", "archive"):               `discard does not take the parameter \"to\"`,
		operation("salvage", "queue=jobs"):                                             `salvage does not take the parameter \"filter\"`,
		operation("discard", "queue=jobs&message_id=a&message_id=b"):                   "different values",
	} {
		require.Contains(t, b.web(guest).operate(http.StatusBadRequest, request), says)
	}
	ch.requireHolds("jobs", "a b")
}

func TestAMissingPermissionIsNotBlamedOnThePassword(t *testing.T) {
	b := start(t)
	ann := b.enrol("ann", "management", "/", "")
	b.web(guest).change(http.MethodPut, "permissions/%2F/ann", `{"configure":"","write":"","read":""}`)
	refusal := ann.spawn("queue", "declare", "jobs").Wait().Stderr
	require.Contains(t, refusal, "spoor user grant")
	require.NotContains(t, refusal, "SPOOR_PASSWORD")
	require.Contains(t, b.web(login{"ann", "wrong", "/"}).spawn("queue", "declare", "jobs").Wait().Stderr, "SPOOR_PASSWORD")
}
