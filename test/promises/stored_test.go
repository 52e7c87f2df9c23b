package promises

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/test/harness"
	"github.com/spoormq/spoor/wal"
)

// The harness ends each of these with a clean stop and spoor verify.
func TestStoredDataOpensWhole(t *testing.T) {
	t.Parallel()
	for _, file := range matches(t, "testdata/*/*.answers") {
		stored := strings.TrimSuffix(file, ".answers")
		name := strings.TrimPrefix(stored, "testdata/")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			openFixture(t, stored).checkAnswers(t, file)
		})
		if isBackup(stored) {
			continue
		}
		t.Run(name+" without its index", func(t *testing.T) {
			t.Parallel()
			s := openFixture(t, stored)
			index := filepath.Join(s.Dir, "index")
			require.DirExists(t, index)
			require.NoError(t, os.RemoveAll(index))
			s.checkAnswers(t, file)
			assert.DirExists(t, index)
		})
	}
}

func TestEveryReleasedFixtureIsThere(t *testing.T) {
	for _, name := range released(t) {
		assert.NotEmpty(t, matches(t, "testdata/"+name+"/*.answers"))
	}
}

func TestTheFormatThatIsWrittenHasAFixture(t *testing.T) {
	t.Parallel()
	b := harness.Start(t)
	formats := harness.DecodeLines[struct{ Format int }](t, b.MustRun("log", "--json", "--type", "format"))
	name := fmt.Sprint("format-", formats[0].Format)
	assert.DirExists(t, filepath.Join("testdata", name), "run make fixture NAME=%s", name)
}

func TestTheFixturesHaveEveryRecordType(t *testing.T) {
	t.Parallel()
	found := map[byte]bool{}
	for _, dir := range matches(t, "testdata/*/*/log") {
		require.NoError(t, openLog(t, dir).Scan(t.Context(), 0, func(r wal.Record) error {
			found[r.Body[0]] = true
			return nil
		}))
	}
	for kind := byte(1); kind != 0; kind++ {
		if r, err := record.Decode([]byte{kind}); !errors.Is(err, record.ErrNewer) {
			assert.True(t, found[kind], "no fixture has a record of type %d (%T); see docs/contributing/releases.md", kind, r)
		}
	}
}

func TestTheFixturesHaveEveryKindOfFile(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"0*", "archive/*", "horizon", "relics/*", "erasures/*", "snapshots/*", "clean-stop"} {
		matches(t, "testdata/format-1/broker/log/"+name)
	}
	matches(t, "testdata/format-1/backup/pieces/*")
	node := openLog(t, "testdata/format-1/node/log")
	assert.NotZero(t, node.Vote())
	assert.Greater(t, node.Last().Index, node.End().Block, "the node holds no block")
}

// openLog opens a copy.
func openLog(t *testing.T, stored string) *wal.Reader {
	t.Helper()
	dir := t.TempDir()
	copyDir(t, dir, stored)
	log, err := wal.OpenReader(dir)
	require.NoError(t, err)
	t.Cleanup(func() { log.Close() })
	return log
}

// matches requires at least one.
func matches(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	require.NotEmpty(t, paths, "nothing matches %s", pattern)
	return paths
}
