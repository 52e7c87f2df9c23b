package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay"
)

// amqpChannel returns a channel on which the durable queue jobs is declared.
func (s *shell) amqpChannel() *amqp.Channel {
	c, err := amqp.Dial(s.url)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { c.Close() })
	ch, err := c.Channel()
	require.NoError(s.t, err)
	_, err = ch.QueueDeclare("jobs", true, false, false, false, nil)
	require.NoError(s.t, err)
	return ch
}

// history asks the history API as guest, with a POST if there is a form.
func (s *shell) history(path string, form url.Values) (status int, frames string) {
	method := ifElse(form == nil, http.MethodGet, http.MethodPost)
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.http+"/api/history/"+path, strings.NewReader(form.Encode()))
	require.NoError(s.t, err)
	request.SetBasicAuth("guest", "guest")
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return response.StatusCode, string(text)
}

func gzipped(text string) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.Bytes()
}

const wantedOrder = `{"customer":4707}`

// sendOrders leaves two messages of the customer, one of another, and one that is cut short, all consumed.
func (s *shell) sendOrders() {
	ch := s.amqpChannel()
	for _, m := range []amqp.Publishing{
		{MessageId: "plain", Body: []byte(wantedOrder)},
		{MessageId: "gzip", ContentEncoding: "gzip", Body: gzipped(wantedOrder)},
		{MessageId: "other", ContentEncoding: "gzip", Body: gzipped(`{"customer":1}`)},
		{MessageId: "cut", ContentEncoding: "gzip", Body: gzipped(wantedOrder)[:20]},
	} {
		require.NoError(s.t, ch.Publish("", "jobs", false, false, m))
	}
	s.run("consume", "--queue", "jobs", "--count", "4")
}

func TestEraseUnpacksBodiesAndFailsIfItCannotReadOne(t *testing.T) {
	t.Parallel()
	runningAndStopped(t, func(t *testing.T, s *shell, settle func()) {
		s.sendOrders()
		settle()
		const where = "body?.customer == 4707"
		for _, question := range []string{"log", "deliveries", "top", "consumers"} {
			s.fails(statusDone, "1 body could not be read (1 not valid compressed data)", question, "--where", where, "--json")
		}
		assert.Contains(t, s.run("show", "--message-id", "gzip"), `"customer": 4707`)
		assert.Contains(t, s.run("show", "--message-id", "gzip", "--json"), `"unpacked":"{\"customer\":4707}"`)
		assert.Equal(t, wantedOrder, s.run("show", "--message-id", "gzip", "--unpacked"))
		assert.Equal(t, string(gzipped(wantedOrder)), s.run("show", "--message-id", "gzip", "--body"))
		assert.Regexp(t, "Not unpacked +it is not valid compressed data", s.run("show", "--message-id", "cut"))
		s.fails(statusFailed, "not valid compressed data", "show", "--message-id", "cut", "--unpacked")
		assert.Contains(t, s.run("replay", "--where", where, "--to", "jobs"), "Left out, though they may match: 1 body")
		assert.Regexp(t, `"selected":2,.*"unread":{"count":1,`, s.run("replay", "--where", where, "--to", "jobs", "--json"))
		s.fails(statusFailed, "they may match, and are not sent", "replay", "--where", "body?.customer == 2", "--to", "jobs", "--execute")
		assert.Contains(t, s.run("erase", "--where", where), "Left alone, though they may match: 1 body")

		e := s.erase(statusFailed, "--where", where, "--execute")
		assert.Equal(t, []any{uint64(2), true, map[string]uint64{"corrupt": 1}}, []any{e.Erased, e.Executed, e.Unread.Reasons})
		for id, gone := range map[string]bool{"plain": true, "gzip": true, "other": false, "cut": false} {
			assert.Equal(t, gone, strings.Contains(s.run("show", "--message-id", id, "--json"), `"gone":"erased"`), id)
		}
		assert.Zero(t, s.erase(statusFailed, "--where", where, "--execute").Erased)
		s.erase(statusDone, "--message-id", "cut", "--execute")
		s.erase(statusDone, "--where", where, "--execute")
	})
}

func TestTheAdviceOfAFailedErasureFinishesIt(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	ch := s.amqpChannel()
	bodies := []string{wantedOrder, "[" + wantedOrder + "]", "", "hello", "42", "[1]", `{"other":1}`}
	for i, body := range bodies {
		require.NoError(t, ch.Publish("", "jobs", false, false, amqp.Publishing{MessageId: strconv.Itoa(i), Body: []byte(body)}))
	}
	s.run("consume", "--queue", "jobs", "--count", strconv.Itoa(len(bodies)))
	s.fails(statusDone, "the expression failed on 7 messages", "log", "--where", "headers.retries > 1")
	s.fails(statusDone, "write (body?.field ?? 0)", "log", "--where", "body.customer > 1")
	s.fails(statusFailed, `text contains "field" && body?.field`, "erase", "--where", "body?.customer == 4707", "--execute")

	const narrowed = `text contains "customer" && body?.customer == 4707`
	status, _, stderr := s.try("", "erase", "--where", narrowed, "--execute")
	require.Equal(t, statusFailed, status)
	advice := regexp.MustCompile(`Erase it with: spoor erase (.*)`).FindStringSubmatch(stderr)
	require.NotNil(t, advice, stderr)
	assert.EqualValues(t, 1, s.erase(statusDone, strings.Fields(advice[1])...).Erased)
	s.erase(statusDone, "--where", narrowed, "--execute")
	for i, body := range bodies {
		shown := s.run("show", "--message-id", strconv.Itoa(i), "--json")
		assert.Equal(t, strings.Contains(body, "4707"), strings.Contains(shown, `"gone":"erased"`), body)
	}
}

func TestAnErasureOverHTTPFailsIfItCannotReadABody(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.sendOrders()
	filter := url.Values{"where": {"body?.customer == 4707"}}.Encode()
	_, frames := s.history("events?"+filter, nil)
	assert.Contains(t, frames, `"unread":{"count":1,"reasons":{"corrupt":1}`)
	_, frames = s.history("operations", url.Values{"verb": {"erase"}, "filter": {filter}})
	assert.Regexp(t, `"erased":2,.*"unread":{"count":1,.*\n{"error":"1 body could not be read.*\n$`, frames)
}

func TestEraseNamesTheCopiesThatItDoesNotReach(t *testing.T) {
	t.Parallel()
	s, other := startBroker(t), startBroker(t)
	other.amqpChannel()
	s.sendOrders()
	s.run("replay", "--message-id", "plain", "--to", "jobs", "--to-url", other.url, "--execute")
	s.run("backup", "--to", t.TempDir())
	s.run("publish", "--queue", "jobs", "later")
	s.run("consume", "--queue", "jobs", "--count", "1")
	assert.Regexp(t, "(?s)A backup may contain 4 of them.*Replays have sent 1 of them", s.run("erase", "--all"))
	e := s.erase(statusDone, "--all", "--execute")
	assert.Equal(t, []uint64{5, 4, 1}, []uint64{e.Erased, e.BackedUp, e.SentAway})
}

func TestANameThatNeverExistedGetsAMessage(t *testing.T) {
	t.Parallel()
	runningAndStopped(t, func(t *testing.T, s *shell, settle func()) {
		s.amqpChannel()
		settle()
		for _, command := range []string{"log", "deliveries", "top", "consumers", "erase", "erase --execute", "replay --to jobs", "replay --back-from jobs"} {
			for _, kind := range []string{"queue", "exchange", "user", "consumer"} {
				status, _, stderr := s.try("", append(strings.Fields(command), "--"+kind, "typo")...)
				assert.Equal(t, statusFailed, status, command)
				assert.Regexp(t, kind+` "typo" .*does not exist, and never did`, stderr, command)
			}
			s.run(append(strings.Fields(command), "--queue", "jobs", "--user", "guest", "--message-id", "none")...)
		}
		s.fails(statusFailed, `vhost "typo" does not exist`, "log", "--vhost", "typo")
		s.fails(statusDone, "No event matches", "log", "--queue", "jobs", "--type", "ack")
	})
}

func TestUntilCoversItsLastUnitOnlyInAQuery(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.run("publish", "--queue", "jobs", "--declare", "--message-id", "m", "x")
	s.run("consume", "--queue", "jobs", "--count", "1")
	var published replay.Event
	require.NoError(t, json.Unmarshal([]byte(s.run("log", "--type", "publish", "--json")), &published))
	shown := localTime(published.Time)
	day, minute := shown[:10], shown[:16]
	for _, until := range []string{shown, shown[:19], minute, day} {
		assert.Contains(t, s.run("log", "--type", "publish", "--since", day, "--until", until), shown, until)
		_, frames := s.history("events?"+url.Values{"type": {"publish"}, "since": {day}, "until": {until}}.Encode(), nil)
		assert.Contains(t, frames, `"message_id":"m"`, until)
	}
	assert.Empty(t, s.run("log", "--type", "publish", "--until", localTime(published.Time.Add(-time.Millisecond))))
	assert.Contains(t, s.run("deliveries", "--until", published.Time.Add(time.Minute).Format(time.DateOnly)), " m ")

	// This is the last whole millisecond before the publish, which a query would extend to include the publish.
	before := localTime(published.Time.Add(-1))
	for _, command := range [][]string{{"erase"}, {"replay", "--to", "jobs"}} {
		assert.Contains(t, s.run(append(command, "--json", "--until", before)...), `"selected":0`)
		s.fails(statusUsage, "the start or the end of that day", append(command, "--until", day)...)
	}
	for _, form := range []url.Values{{"verb": {"plan-erasure"}}, {"verb": {"plan-replay"}, "to": {"jobs"}}} {
		form.Set("filter", url.Values{"until": {before}}.Encode())
		_, frames := s.history("operations", form)
		assert.Contains(t, frames, `"selected":0`)
		form.Set("filter", "until="+day)
		status, frames := s.history("operations", form)
		assert.Equal(t, http.StatusBadRequest, status)
		assert.Contains(t, frames, "the start or the end of that day")
	}
	assert.NotContains(t, s.run("state", "--json", "--at", before), fmt.Sprintf(`"record":%d,`, published.Record))
}
