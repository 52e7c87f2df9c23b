package index

import (
	"errors"
	"io/fs"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// failing makes the chosen operations of a file system fail.
func failing(files vfs.FS, cause error, chosen func(errorfs.Op) bool) vfs.FS {
	return errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if chosen(op) {
			return &fs.PathError{Op: "injected", Path: op.Path, Err: cause}
		}
		return nil
	}))
}

func addQueue(s *State) error {
	return errors.Join(apply(s, &record.QueueDeclare{Name: "jobs"}), s.Checkpoint(wal.Position{Record: uint64(s.Record())}))
}

func TestAFailedWriteOfTheManifestIsAnErrorWithItsCause(t *testing.T) {
	t.Parallel()
	for _, kind := range []errorfs.OpKind{errorfs.OpFileWrite, errorfs.OpFileSync} {
		var full atomic.Bool
		files := vfs.NewMem()
		s, err := open(failing(files, syscall.ENOSPC, func(op errorfs.Op) bool {
			// The disk has room again at once, which must not let Pebble go on.
			return op.Kind == kind && strings.Contains(op.Path, "MANIFEST") && full.Swap(false)
		}), "index", false, readerSizes)
		require.NoError(t, err)
		require.NoError(t, addQueue(s))
		full.Store(true)
		for range 2 {
			err = addQueue(s)
			require.ErrorIs(t, err, syscall.ENOSPC)
			require.ErrorContains(t, err, "MANIFEST")
			require.NotErrorIs(t, err, ErrDamaged)
		}
		_ = s.Close()

		s, err = open(files, "index", false, readerSizes)
		require.NoError(t, err)
		require.Contains(t, []record.Number{1, 2}, s.Record())
		require.NoError(t, s.Close())
	}
}

// Each of Pebble's operations fails in turn, from opening an index to compacting it.
func TestARefusalByTheSystemIsNeverDamageOrAPanic(t *testing.T) {
	t.Parallel()
	const rounds = 5
	failures := 0
	for n := int64(1); ; n++ {
		files := vfs.NewMem()
		s, err := open(files, "index", false, readerSizes)
		require.NoError(t, err)
		require.NoError(t, errors.Join(addQueue(s), s.Close()))

		var done atomic.Int64
		cause := []error{syscall.EMFILE, syscall.EACCES, syscall.ENOSPC}[n%3]
		s, err = open(failing(files, cause, func(errorfs.Op) bool { return done.Add(1) == n }), "index", false, readerSizes)
		if err == nil {
			for i := 0; i < rounds && err == nil; i++ {
				err = addQueue(s)
			}
			_ = s.Close()
		}
		if err != nil {
			failures++
			require.ErrorIs(t, err, cause, "operation %d", n)
			require.NotErrorIs(t, err, ErrDamaged, "operation %d", n)
		}
		s, err = open(files, "index", true, readerSizes)
		require.NoError(t, err, "operation %d", n)
		require.NotZero(t, s.Record())
		require.NoError(t, s.Close())
		if done.Load() < n {
			break
		}
	}
	require.Greater(t, failures, 20)
}
