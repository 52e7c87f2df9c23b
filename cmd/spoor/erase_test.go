package main

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/retention"
)

// runningAndStopped runs a scenario twice. maybeStop stops the broker in one of the runs.
func runningAndStopped(t *testing.T, scenario func(t *testing.T, s *shell, maybeStop func())) {
	t.Run("running", func(t *testing.T) { scenario(t, startBroker(t), func() {}) })
	t.Run("stopped", func(t *testing.T) {
		s := startBroker(t)
		scenario(t, s, s.stop)
	})
}

func (s *shell) erase(status int, args ...string) (e retention.Erasure) {
	s.t.Helper()
	got, stdout, stderr := s.try("", append([]string{"erase", "--json"}, args...)...)
	require.Equal(s.t, status, got, stderr)
	require.NoError(s.t, json.Unmarshal([]byte(stdout), &e))
	return e
}

func (s *shell) stores(body string) (found bool) {
	require.NoError(s.t, filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && entry.Type().IsRegular() {
			data, err = os.ReadFile(path)
		}
		// A running broker's index removes files as it goes.
		if found = found || bytes.Contains(data, []byte(body)); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
	return found
}

func TestEraseDestroysPayloadsAndKeepsHistory(t *testing.T) {
	runningAndStopped(t, func(t *testing.T, s *shell, maybeStop func()) {
		bodies := []string{rand.Text(), rand.Text(), rand.Text()}
		for i, customer := range []string{"ann", "bob", "ann"} {
			s.run("publish", "--queue", "jobs", "--declare", "--correlation-id", customer, bodies[i])
		}
		s.run("consume", "--queue", "jobs", "--count", "2")
		maybeStop()

		plan := s.erase(statusDone, "--correlation-id", "ann")
		require.Len(t, plan.QueuedMessages, 1)
		assert.Equal(t, retention.Erasure{Selected: 2, Erased: 1, Queued: 1, QueuedMessages: plan.QueuedMessages}, plan)
		assert.Contains(t, s.run("erase", "--correlation-id", "ann"), "Add --execute to erase 1 payload")
		require.True(t, s.stores(bodies[0]))

		plan.Executed = true
		assert.Equal(t, plan, s.erase(statusFailed, "--correlation-id", "ann", "--reason", "request 88", "--execute"))
		assert.Equal(t, []bool{false, true, true}, []bool{s.stores(bodies[0]), s.stores(bodies[1]), s.stores(bodies[2])})
		assert.Regexp(t, `text="request 88" operator=\S`, s.run("log", "--type", "erase-start"))
		assert.Regexp(t, `(?s)publish.*ack.*erase`, s.run("log", "--correlation-id", "ann"))
		assert.Contains(t, s.run("replay", "--type", "ack", "--to", "jobs"), "Left out: 1 message, each because its payload has been erased")
		s.run("verify")
	})
}

func TestAHoldForbidsErasure(t *testing.T) {
	runningAndStopped(t, func(t *testing.T, s *shell, maybeStop func()) {
		s.run("publish", "--queue", "jobs", "--declare", "x")
		s.run("consume", "--queue", "jobs", "--count", "1")
		maybeStop()

		s.run("hold", "place", "case\x1b1", "--reason", "a dispute")
		s.fails(statusFailed, "in force already", "hold", "place", "case\x1b1")
		assert.Regexp(t, `\n"case\\x1b1" .* a dispute\n`, s.run("hold", "list"))
		s.fails(statusFailed, "legal hold", "erase")
		s.fails(statusFailed, "legal hold", "erase", "--all", "--execute")
		s.fails(statusFailed, "there is no hold", "hold", "release", "case")
		s.run("hold", "release", "case\x1b1")
		assert.Empty(t, s.run("hold", "list", "--json"))
		assert.Equal(t, retention.Erasure{Selected: 1, Erased: 1, Executed: true}, s.erase(statusDone, "--all", "--execute"))
	})
}

func TestPlansAndListsChangeNoByteOfAStoppedDirectory(t *testing.T) {
	s := startBroker(t)
	s.run("publish", "--queue", "jobs", "--declare", "x")
	s.run("replay", "--all", "--to", "jobs", "--name", "again", "--execute")
	ask := func() (answers []string) {
		for _, line := range []string{"erase", "replay --to jobs", "replay list", "replay status again", "replay wait again", "hold list"} {
			answers = append(answers, s.run(strings.Fields(line)...), s.run(strings.Fields(line+" --json")...))
		}
		return answers
	}
	running := ask()
	s.stop()
	before := contents(t, s.dir)
	assert.Equal(t, running, ask())
	assert.True(t, assert.ObjectsAreEqual(before, contents(t, s.dir)), "the directory has changed")
}

func TestMistakesInOperatingCreateNothing(t *testing.T) {
	s := &shell{t: t, dir: filepath.Join(t.TempDir(), "none")}
	for line, want := range map[string]string{
		"erase --execute":                         "--all if you mean it",
		"erase --all --queue a":                   "leave out one or the other",
		"erase --message-id= --execute":           "is empty",
		"hold":                                    "needs a subcommand",
		"hold place":                              "exactly one name",
		"replay":                                  "give --to QUEUE",
		"replay --to a --back-from b":             "exactly one target",
		"replay --to a --to-url=":                 "--to-url is empty",
		"replay --to a --to-url -":                "--to-url is empty",
		"replay --to a --to-url example":          "amqp://USER:PASSWORD@HOST",
		"replay --to a --detach":                  "--detach needs --execute",
		"replay --to a --rate -1":                 "--rate",
		"replay --to a --since 1/2/2026":          "ambiguous",
		"replay cancel":                           "exactly one name",
		"serve --max-message-size 129MiB":         "to 128 MiB",
		"serve --max-connections 0":               "at least 1",
		"serve --max-age 0":                       "above zero",
		"serve --max-age 30":                      "such as 90m",
		"serve --max-size 0":                      "above zero",
		"serve --max-size 1MiB":                   "at least 128 MiB",
		"serve --memory-limit 15EiB":              "such as 500MiB",
		"serve --max-age 1d --payload-max-age 2d": "longer than their records",
	} {
		s.fails(statusUsage, want, strings.Fields(line)...)
	}
	for _, line := range []string{"erase", "erase --all --execute", "hold place a", "hold list", "replay --all --to a --execute", "replay list", "replay cancel a"} {
		s.fails(statusFailed, "not a data directory", strings.Fields(line)...)
	}
	assert.NoDirExists(t, s.dir)
}
