package promises

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// forever keeps retention away from a fixture, however old that has become.
const forever = "250y"

// A file of answers has commands, each on a line after this prompt and followed by the JSON that it printed.
const prompt = "$ spoor "

// fixtureRun runs commands on a copy of stored data.
type fixtureRun struct {
	*harness.Broker
	backup string
}

// openFixture copies a data directory, or else a backup, which the commands must then restore.
func openFixture(t *testing.T, stored string) *fixtureRun {
	s := &fixtureRun{Broker: harness.New(t)}
	if isBackup(stored) {
		s.backup = t.TempDir()
		copyDir(t, s.backup, stored)
	} else {
		copyDir(t, s.Dir, stored)
	}
	return s
}

func isBackup(stored string) bool { return filepath.Base(stored) == "backup" }

func copyDir(t *testing.T, to, from string) {
	t.Helper()
	require.NoError(t, os.CopyFS(to, os.DirFS(from)))
}

// run runs a command, which must succeed. It may name $BACKUP and, after serve, $AMQP.
func (s *fixtureRun) run(command string) string {
	if command == "serve" {
		s.Start("--max-age", forever)
		return ""
	}
	args := strings.Fields(command)
	for i := range args {
		args[i] = strings.NewReplacer("$BACKUP", s.backup, "$AMQP", s.AMQP).Replace(args[i])
	}
	return s.MustRun(append(args, "--json")...)
}

// checkAnswers runs every command in a file of answers, and compares the output.
func (s *fixtureRun) checkAnswers(t *testing.T, file string) {
	entries := strings.Split("\n"+string(readFile(t, file)), "\n"+prompt)[1:]
	require.NotEmpty(t, entries)
	for _, entry := range entries {
		command, answer, _ := strings.Cut(entry, "\n")
		if found := differences("answer", decodeAll(t, answer), decodeAll(t, s.run(command))); len(found) > 0 {
			t.Errorf("%s: spoor %s no longer agrees:\n%s", file, command, strings.Join(found[:min(len(found), 20)], "\n"))
		}
	}
}

func decodeAll(t *testing.T, text string) (values []any) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	for decoder.UseNumber(); decoder.More(); {
		var v any
		require.NoError(t, decoder.Decode(&v), text)
		values = append(values, v)
	}
	return values
}

// differences names what is missing or changed. A new field is neither.
func differences(path string, was, now any) (found []string) {
	switch was := was.(type) {
	case map[string]any:
		if now, ok := now.(map[string]any); ok {
			for _, name := range slices.Sorted(maps.Keys(was)) {
				if field, ok := now[name]; ok {
					found = append(found, differences(path+"."+name, was[name], field)...)
				} else {
					found = append(found, path+"."+name+" is missing")
				}
			}
			return found
		}
	case []any:
		if now, ok := now.([]any); ok {
			if len(now) != len(was) {
				found = append(found, fmt.Sprintf("%s had %d items, and has %d", path, len(was), len(now)))
			}
			for i := range min(len(was), len(now)) {
				found = append(found, differences(fmt.Sprintf("%s[%d]", path, i), was[i], now[i])...)
			}
			return found
		}
	default:
		if was == now {
			return nil
		}
	}
	return []string{fmt.Sprintf("%s was the %T %v, and is the %T %v", path, was, was, now, now)}
}

func TestAnAnswerMayOnlyGainFields(t *testing.T) {
	was := decodeAll(t, `{"a":[{"b":1}],"c":null}`)
	for now, want := range map[string]string{
		`{"a":[{"b":1,"new":2}],"c":null,"new":3}`: `^$`,
		`{"a":[{"b":1}]}`:                          `^x\[0\]\.c is missing$`,
		`{"a":[{"b":2}],"c":null}`:                 `^x\[0\]\.a\[0\]\.b was`,
		`{"a":[{"b":"1"}],"c":null}`:               `^x\[0\]\.a\[0\]\.b was`,
		`{"a":{"b":1},"c":null}`:                   `^x\[0\]\.a was`,
		`{"a":[{"b":1}],"c":null} {}`:              `^x had 1 items, and has 2$`,
	} {
		assert.Regexp(t, want, strings.Join(differences("x", was, decodeAll(t, now)), "\n"), now)
	}
}
