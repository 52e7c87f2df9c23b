package index

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/spoormq/spoor/internal/record"
)

func snapshotOf(t testing.TB, messages int) (*State, []byte) {
	s := backlog(t, t.TempDir(), messages)
	t.Cleanup(func() { check(t, s.Close()) })
	check(t, apply(s, &record.Deliver{Items: item(firstMessage, 1)}))
	checkpoint(t, s)
	var file bytes.Buffer
	check(t, s.WriteSnapshot(&file))
	return s, file.Bytes()
}

func TestASnapshotAppliesRecordsLikeItsOriginalState(t *testing.T) {
	live, file := snapshotOf(t, 20_000)
	path := filepath.Join(t.TempDir(), "snapshot")
	check(t, os.WriteFile(path, file, 0o600))
	opened, err := OpenSnapshot(path)
	check(t, err)
	defer opened.Close()
	restored := openTestState(t, t.TempDir())
	defer restored.Close()
	check(t, restored.Restore(path))

	for _, s := range []*State{live, opened, restored} {
		check(t, apply(s, &record.Requeue{Items: item(firstMessage, 1)}))
		check(t, apply(s, &record.Deliver{Items: item(firstMessage+10_000, 2)}))
	}
	if loaded := opened.Queue(testQueue).persistent.ready.loaded; loaded > 1000 {
		t.Errorf("%d rows were loaded", loaded)
	}
	check(t, errors.Join(Compare(live, opened), Compare(live, restored)))
	checkpoint(t, opened)
	view, err := opened.ReadOnlyState()
	check(t, err)
	check(t, errors.Join(Compare(live, view), view.Close()))
	if !opened.Temporary() || opened.CommitPosition() != restored.CommitPosition() {
		t.Errorf("its witness is %v, and not %v", opened.CommitPosition(), restored.CommitPosition())
	}
}

// readWhole reports how reading all of a snapshot ends.
func readWhole(t *testing.T, path string, file []byte, like *State) error {
	check(t, os.WriteFile(path, file, 0o600))
	s, err := OpenSnapshot(path)
	if err != nil {
		return err
	}
	defer s.Close()
	return Compare(like, s)
}

func TestNoWrongOrMissingByteOfASnapshotIsServed(t *testing.T) {
	live, file := snapshotOf(t, 20)
	path := filepath.Join(t.TempDir(), "snapshot")
	for i := range file {
		flipped := bytes.Clone(file)
		flipped[i] ^= 0x10
		for _, bad := range [][]byte{flipped, file[:i]} {
			if err := readWhole(t, path, bad, live); !errors.Is(err, ErrDamaged) {
				t.Fatalf("byte %d of %d: got %v", i, len(bad), err)
			}
		}
	}
}
