package format

import (
	"errors"
	"fmt"
)

var (
	// ErrDamaged is matched by every [DamageError].
	ErrDamaged = errors.New("the log is damaged")
	// ErrNewerFormat reports intact bytes that only a later version can read.
	ErrNewerFormat = errors.New("the log has a newer format")
)

// Reasons for a [DamageError].
var (
	ErrTimeRunsBackwards = errors.New("a block is older than the record before it")
	ErrChainMismatch     = errors.New("a block's records do not give its chain hash")
)

// DamageError says where the log is damaged and how.
type DamageError struct {
	Path   string `json:"file"`
	Offset int64  `json:"offset"`
	Reason string `json:"reason"`
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("%v: %s, byte %d: %s; repair it from a backup with spoor verify --repair, or see what spoor verify --salvage would keep"+
		" (a node of a cluster repairs itself; if it cannot start and the others have a majority, empty the data directory instead)",
		ErrDamaged, e.Path, e.Offset, e.Reason)
}

// Unwrap returns [ErrDamaged].
func (e *DamageError) Unwrap() error { return ErrDamaged }

// ChunkError is damage to one chunk of payloads. Their records, and the rest of the block, are intact.
type ChunkError struct {
	DamageError
	// Records are those whose payloads the chunk contains.
	Records []uint64
}

// Unwrap returns the [DamageError].
func (e *ChunkError) Unwrap() error { return &e.DamageError }

// DamageAt returns a [DamageError] with a formatted reason.
func DamageAt(path string, offset int64, format string, args ...any) error {
	return &DamageError{Path: path, Offset: offset, Reason: fmt.Sprintf(format, args...)}
}

func newerFormat(what string, value int) error {
	return fmt.Errorf("%w: this Spoor does not know %s %d; use the Spoor that wrote it, or a later one", ErrNewerFormat, what, value)
}

// ErrorAt adds file and offset to a decoder's error. The result is a [DamageError], unless the cause is a newer format.
func ErrorAt(path string, offset int64, err error) error {
	if errors.Is(err, ErrNewerFormat) {
		return fmt.Errorf("%s, byte %d: %w", path, offset, err)
	}
	return DamageAt(path, offset, "%v", err)
}
