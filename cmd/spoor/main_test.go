package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/replay"
)

// A shell runs commands on one data directory, and on the broker that it has started there.
type shell struct {
	t              *testing.T
	dir, url, http string
	stop           func()
}

func startBroker(t *testing.T, flags ...string) *shell {
	t.Helper()
	s := &shell{t: t, dir: t.TempDir()}
	ctx, cancel := context.WithCancel(context.Background())
	stderr, w := io.Pipe()
	status := make(chan int, 1)
	go func() {
		defer w.Close()
		status <- run(ctx, append([]string{"serve", "--data", s.dir, "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0"}, flags...), nil, io.Discard, w)
	}()
	s.stop = sync.OnceFunc(func() {
		cancel()
		require.Equal(t, statusDone, <-status)
	})
	t.Cleanup(s.stop)
	ready := regexp.MustCompile(`msg=ready amqp=(\S+) http=(\S+)`)
	for lines := bufio.NewScanner(stderr); s.url == "" && lines.Scan(); {
		if found := ready.FindStringSubmatch(lines.Text()); found != nil {
			s.url, s.http = "amqp://"+found[1], "http://"+found[2]
		}
	}
	require.NotEmpty(t, s.url)
	go func() { _, _ = io.Copy(io.Discard, stderr) }()
	return s
}

func (s *shell) arguments(args []string) []string {
	if args[0] == "publish" || args[0] == "consume" {
		return append([]string{args[0], "--url", s.url}, args[1:]...)
	}
	return append([]string{"--data", s.dir}, args...)
}

func (s *shell) try(stdin string, args ...string) (status int, stdout, stderr string) {
	var out, errOut bytes.Buffer
	status = run(s.t.Context(), s.arguments(args), strings.NewReader(stdin), &out, &errOut)
	return status, out.String(), errOut.String()
}

func (s *shell) feed(stdin string, args ...string) string {
	s.t.Helper()
	status, stdout, stderr := s.try(stdin, args...)
	require.Equal(s.t, statusDone, status, "%q: %s", args, stderr)
	return stdout
}

func (s *shell) run(args ...string) string {
	s.t.Helper()
	return s.feed("", args...)
}

func (s *shell) fails(status int, want string, args ...string) {
	s.t.Helper()
	got, _, stderr := s.try("", args...)
	assert.Equal(s.t, status, got, "%q", args)
	assert.Contains(s.t, stderr, want, "%q", args)
}

func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = os.ReadFile(path)
		}
		files[path] = string(data)
		return err
	}))
	return files
}

const hostile = "a\x1b[2J\a\r\n\t\u009b\u202e\x7f\xff\"é"

func TestReadingGivesTheSameHarmlessTextWhereverItComesFromAndChangesNothing(t *testing.T) {
	s := startBroker(t)
	queue := strings.NewReplacer("\r", "", "\n", "", "\xff", "").Replace(hostile)
	for range 2 {
		s.run("publish", "--queue", queue, "--declare", "--message-id", hostile, "--correlation-id", hostile, hostile)
	}
	consumed := s.run("consume", "--queue", queue, "--count", "1", "--json")
	answers := func(s *shell) (all []string) {
		for _, question := range [][]string{{"log", "--queue", queue}, {"state", "--queue", queue, "--messages"}, {"user", "list"}, {"vhost", "list"}} {
			plain := strings.TrimPrefix(s.run(question...), "The broker crashed. This is the state at the crash, before any recovery.\n\n")
			all = append(all, regexp.MustCompile(`^The log has a torn tail.*\n\n`).ReplaceAllString(plain, ""), s.run(append(question, "--json")...))
		}
		s.run("verify")
		return all
	}
	live := answers(s)
	assert.Equal(t, 2, strings.Count(live[2], "\n"))
	_, _, refusal := s.try("", "consume", "--queue", "no"+queue)
	for _, text := range append([]string{consumed, refusal, s.run("state"), s.run("state", "--json")}, live...) {
		assert.NotEmpty(t, text)
		assert.False(t, strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) && r != '\n' }), "%q", text)
	}

	crashed := &shell{t: t, dir: t.TempDir()}
	require.NoError(t, os.CopyFS(filepath.Join(crashed.dir, "log"), os.DirFS(filepath.Join(s.dir, "log"))))
	s.stop()
	for _, each := range []*shell{s, crashed} {
		before := contents(t, each.dir)
		assert.Equal(t, live, answers(each))
		assert.Equal(t, each == crashed, strings.Contains(each.run("state"), "The broker crashed"))
		each.fails(statusFailed, "nothing more to follow", "log", "--follow")
		assert.Equal(t, before, contents(t, each.dir))
	}
}

func TestVerifyFailsOnDamage(t *testing.T) {
	s := startBroker(t)
	s.stop()
	for path, data := range contents(t, filepath.Join(s.dir, "log")) {
		if len(data) > 500 {
			damaged := []byte(data)
			damaged[300] ^= 1
			require.NoError(t, os.WriteFile(path, damaged, 0o600))
		}
	}
	status, stdout, _ := s.try("", "verify")
	assert.Equal(t, statusFailed, status)
	assert.Regexp(t, "DAMAGE: .*"+regexp.QuoteMeta(s.dir), stdout)
	s.fails(statusFailed, s.dir, "log")
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

// A shortDisk takes some writes, and is then full.
type shortDisk struct{ writes int }

func (d *shortDisk) Write(b []byte) (int, error) {
	if d.writes--; d.writes < 0 {
		return fullDisk{}.Write(b)
	}
	return len(b), nil
}

func TestConsumeTakesNothingBeyondItsCount(t *testing.T) {
	s := startBroker(t)
	var bodies []string
	for i := range 82 {
		bodies = append(bodies, strconv.Itoa(i))
		s.run("publish", "--queue", "jobs", "--declare", bodies[i])
	}
	assert.Equal(t, bodies[:40], strings.Fields(s.run("consume", "--queue", "jobs", "--count", "40")))
	assert.Contains(t, s.run("consume", "--queue", "jobs", "--count", "1", "--json"), `"redelivered":false,"persistent":true,"body":"40"`)

	// A failure among the last messages acks exactly those that were written.
	arguments := s.arguments([]string{"consume", "--queue", "jobs", "--count", "40"})
	assert.Equal(t, statusFailed, run(t.Context(), arguments, nil, &shortDisk{writes: 38}, io.Discard))
	assert.Equal(t, bodies[79:], strings.Fields(s.run("consume", "--queue", "jobs", "--count", "3")))
}

func TestPublishAndConsume(t *testing.T) {
	s := startBroker(t, "--max-message-size", "1KiB")
	s.fails(statusFailed, "unroutable", "publish", "--queue", "jobs", "x")
	s.fails(statusFailed, "404", "publish", "--exchange", "none", "x")
	s.feed(hostile, "publish", "--queue", "jobs", "--declare")
	s.fails(statusFailed, "406", "publish", "--queue", "jobs", strings.Repeat("x", 1025))
	s.run("publish", "--queue", "jobs", "--header", "a=b=c", "--message-id", "2", "--ttl", "1h", "second")
	s.run("publish", "--queue", "jobs", "third")

	assert.Equal(t, statusFailed, run(t.Context(), s.arguments([]string{"consume", "--queue", "jobs", "--count", "1"}), nil, fullDisk{}, io.Discard))
	assert.Equal(t, hostile, s.run("consume", "--queue", "jobs", "--count", "1", "--no-newline"))
	assert.JSONEq(t, `{"exchange":"","routing_key":"jobs","redelivered":false,"persistent":true,"message_id":"2","expiration":"3600000",
		"headers":{"a":"b=c"},"body":"second"}`, s.run("consume", "--queue", "jobs", "--count", "1", "--json"))
	assert.Equal(t, "third\n", s.run("consume", "--queue", "jobs", "--count", "1"))
	s.fails(statusFailed, "only 0 of 1", "consume", "--queue", "jobs", "--count", "1", "--timeout", "1ms")
	assert.Empty(t, s.run("consume", "--queue", "jobs", "--timeout", "1ms"))

	response, err := http.Get(s.http + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	for _, want := range []string{
		`spoor_events_total\{type="ack"\} 3`, `spoor_queue_messages\{queue="jobs",state="ready",vhost="/"\} 0`, `spoor_connections 0`,
		`spoor_confirm_latency_seconds_count 4`, `spoor_fsync_seconds_count [1-9]\d*`, `spoor_block_bytes_count [1-9]\d*`,
	} {
		assert.Regexp(t, "(?m)^"+want+"$", string(text))
	}
}

func TestAnyHeaderCanBePrinted(t *testing.T) {
	far := time.Unix(1<<40, 0)
	text, err := json.Marshal(consumedFrom(&amqp.Delivery{Timestamp: far, Headers: amqp.Table{"a": []any{math.NaN(), float32(math.Inf(1)), far}}}))
	require.NoError(t, err)
	assert.Contains(t, string(text), `"timestamp":1099511627776`, "a number, as in spoor show")
}

func TestUsersAndVirtualHosts(t *testing.T) {
	s := startBroker(t)
	s.run("vhost", "add", "billing")
	s.feed("secret\n", "user", "add", "ann", "--password-stdin", "--tag", "impersonator")
	s.run("user", "grant", "ann", "--vhost", "billing", "--configure", ".*", "--write", ".*")
	url := strings.Replace(s.url, "//", "//ann:secret@", 1) + "/billing"
	s.run("publish", "--url", url, "--queue", "jobs", "--declare", "x")
	s.fails(statusFailed, "403", "consume", "--url", url, "--queue", "jobs")
	s.feed("other", "user", "password", "ann", "--password-stdin")
	s.fails(statusFailed, "check the URL's user, password", "consume", "--url", url, "--queue", "jobs")
	s.run("user", "tag", "ann", "management,monitoring")
	assert.Contains(t, s.run("user", "list", "--json"), `"tags":["management","monitoring"]`)
	s.run("publish", "--url", strings.Replace(url, ":secret@", ":other@", 1), "--queue", "jobs", "tags keep the password")
	s.fails(statusFailed, "does not exist", "user", "tag", "bob", "none")
	s.stop()

	s.run("user", "tag", "ann", "impersonator")
	s.run("user", "delete", "guest")
	assert.JSONEq(t, `{"name":"ann","tags":["impersonator"],"grants":{"billing":{"configure":".*","write":".*","read":""}}}`, s.run("user", "list", "--json"))
	s.run("user", "revoke", "ann", "--vhost", "billing")
	s.run("vhost", "delete", "billing")
	s.fails(statusFailed, "does not exist", "vhost", "delete", "billing")
	assert.Equal(t, "/\n", s.run("vhost", "list"))
	assert.Regexp(t, `drop .* vhost=billing queue=jobs reason=queue_deleted operator=\S`, s.run("log", "--type", "drop"))
}

func TestWrongUsageShowsAWorkingCommand(t *testing.T) {
	// The URL is no AMQP URL, so nothing here connects.
	s := &shell{t: t, dir: filepath.Join(t.TempDir(), "none"), url: "none://"}
	for _, line := range []string{
		"frob", "log --frob", "log extra", "log --type acked", "log --since 1/2/2026", "log --since 9 --until 8", "log --queue=", "log --type=",
		"state --messages", "user", "user frob", "user add", "user add ann", "user tag ann", "vhost add a b", "serve --amqp 5672", "serve --max-message-size 1TiB",
		"publish x", "publish --queue a --exchange b x", "publish --queue a --header b x", "publish --queue a x", "consume", "consume --queue a --count 0",
	} {
		s.fails(statusUsage, "For example:\n  spoor ", strings.Fields(line)...)
	}
	for _, verb := range []string{"log", "state", "verify"} {
		s.fails(statusFailed, "not a data directory", verb)
	}
	assert.NoDirExists(t, s.dir)
}

func TestTheManualHasEveryEventType(t *testing.T) {
	manual, err := os.ReadFile("../../docs/commands.md")
	require.NoError(t, err)
	for _, each := range replay.Types() {
		assert.True(t, bytes.Contains(manual, []byte("`"+each+"`")), each)
	}
}
