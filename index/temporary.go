package index

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// copyBatch is how many bytes copyFrom writes to Pebble at a time.
const copyBatch = 1 << 20

// OpenTemporary returns an empty state, whose index is in a new directory under [os.TempDir] until it is closed.
func OpenTemporary() (*State, error) {
	st := newStore(readerSizes)
	if err := st.openTemporary(); err != nil {
		return nil, err
	}
	return newState(st), nil
}

// Temporary reports whether the state's index is deleted when the state is closed.
func (s *State) Temporary() bool { return s.store.temporary != "" }

func (st *store) openTemporary() error {
	dir, err := os.MkdirTemp("", "spoor-index-")
	if err != nil {
		return fmt.Errorf("create a temporary index (set TMPDIR to choose where): %w", err)
	}
	if err := st.open(vfs.Default, dir, false); err != nil {
		return errors.Join(fmt.Errorf("%s: %w", dir, err), os.RemoveAll(dir))
	}
	st.temporary = dir
	return nil
}

// moveToTemporary replaces a read-only source with a writable copy.
func (st *store) moveToTemporary() error {
	from := st.source
	if err := st.openTemporary(); err != nil {
		return err
	}
	return errors.Join(st.copyFrom(from), from.Close())
}

// copyFrom fills an empty Pebble. The meta key is written last, so an interrupted copy is detected as damaged.
func (st *store) copyFrom(from source) error {
	var meta []byte
	var writing error
	batch := st.db.NewBatch()
	err := from.scan(nil, []byte{0xff}, func(key, value []byte) (bool, error) {
		if string(key) == string(prefixMeta) {
			meta = bytes.Clone(value)
		} else if writing = batch.Set(key, value, nil); writing == nil && batch.Len() >= copyBatch {
			writing, batch = st.commit(batch), st.db.NewBatch()
		}
		return writing == nil, nil
	})
	if err != nil {
		err = damaged(err)
	}
	if err = cmp.Or(writing, err); err != nil {
		return errors.Join(err, batch.Close())
	}
	if meta != nil {
		_ = batch.Set([]byte{prefixMeta}, meta, nil)
	}
	return st.commit(batch)
}
