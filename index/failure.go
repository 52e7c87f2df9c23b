package index

import (
	"context"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// ErrDamaged reports an index whose files are missing or corrupt. The remedy is always to delete the index and rebuild it
// from the log. A lock, or a refusal by the operating system, is not damage.
var ErrDamaged = errors.New("the index is damaged")

// failure is a panic value that carries a read error up to the nearest Guard.
type failure struct{ err error }

// Error makes the cause readable in a panic that no Guard catches.
func (f failure) Error() string { return f.err.Error() }

// damaged wraps a read error in ErrDamaged, unless it has another known cause.
func damaged(err error) error {
	if errors.Is(err, ErrDamaged) || errors.Is(err, wal.ErrLocked) || errors.Is(err, record.ErrNewer) || datadir.IsSystemError(err) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

// failRead unwinds to the nearest Guard, which returns the read error.
func failRead(err error) { panic(failure{damaged(err)}) }

// Guard calls f, and returns an error if f needed a page of a state that cannot be read: ErrDamaged, or the operating
// system's error. After an error the state must not be used.
func Guard(f func()) (err error) {
	defer catch(&err)
	f()
	return nil
}

func catch(err *error) {
	switch p := recover().(type) {
	case nil:
	case failure:
		*err = p.err
	default:
		panic(p)
	}
}

// fail ends all writing to the store. The first cause is kept.
func (st *store) fail(err error) {
	if pebble.IsCorruptionError(err) {
		err = damaged(err)
	}
	st.cancel(err)
}

// err returns why the store has failed, if it has.
func (st *store) err() error { return context.Cause(st.healthy) }
