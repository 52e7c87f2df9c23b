package republish

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/spoormq/spoor/index/reference"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/format"
)

var (
	errLost          = errors.New("its publish was lost to damage")
	errNotDeadLetter = errors.New("it is not a dead letter")
)

// unsendable returns the reason to skip a message, or 0 if err is a failure of some other kind.
func unsendable(err error) record.Reason {
	switch {
	case errors.Is(err, wal.ErrNotKept):
		return record.NotKept
	case errors.Is(err, wal.ErrErased):
		return record.Erased
	case errors.Is(err, errNotDeadLetter):
		return record.NotDeadLetter
	case errors.Is(err, message.ErrNoRoom):
		return record.NoRoom
	case errors.Is(err, errLost), errors.As(err, new(*format.ChunkError)):
		return record.Damaged
	}
	return 0
}

// unlessUnsendable returns err, or nil if err is only a reason to skip a message.
func unlessUnsendable(err error) error {
	if unsendable(err) != 0 {
		return nil
	}
	return err
}

// keptPayloads checks whether a payload is still in the log, usually without reading it.
type keptPayloads struct {
	log      *wal.Reader
	erasures []uint64
	// everywhere is set in a cluster. It returns the payloads before the retention horizon that every node keeps. This node may
	// still have others, but the next leader may not.
	everywhere func() (*reference.Set, error)
}

func readKeptPayloads(log *wal.Reader) (keptPayloads, error) {
	erasures, err := log.Erasures()
	k := keptPayloads{log: log, erasures: erasures}
	if log.Vote() != (wal.Vote{}) {
		k.everywhere = sync.OnceValues(func() (*reference.Set, error) { return neededAtHorizon(log) })
	}
	return k, err
}

// neededAtHorizon returns a set that is not closed: the garbage collector closes any files that it has.
func neededAtHorizon(log *wal.Reader) (*reference.Set, error) {
	needs := reference.NewSet()
	state, err := recovery.OpenSnapshot(log, log.SnapshotAt(log.Kept().Payloads))
	if err != nil {
		return needs, err
	}
	return needs, errors.Join(needs.Add(state), state.Close())
}

// checkOverlay accepts 0.
func (k keptPayloads) checkOverlay(n record.Number) error {
	if n == 0 {
		return nil
	}
	return k.check(n)
}

func (k keptPayloads) check(n record.Number) error {
	if _, found := slices.BinarySearch(k.erasures, uint64(n)); found {
		return wal.ErrErased
	}
	if uint64(n) > k.log.Kept().Payloads && !k.log.Damaged().Contains(uint64(n)) {
		return nil
	}
	if k.everywhere != nil && uint64(n) <= k.log.Kept().Payloads {
		if needs, err := k.everywhere(); err != nil || !needs.Payloads.Contains(uint64(n)) {
			return cmp.Or(err, needs.Err(), wal.ErrNotKept)
		}
	}
	_, err := k.log.Payload(uint64(n))
	return err
}
