package wal

import (
	"errors"
	"fmt"
)

var (
	// ErrDamaged is matched by every [DamageError].
	ErrDamaged = errors.New("the log is damaged")
	// ErrNewerFormat reports intact bytes that only a later version can read.
	ErrNewerFormat = errors.New("the log has a newer format")
	// ErrLocked reports that another process or Writer has the log open.
	ErrLocked = errors.New("the log is in use")
	// ErrClustered reports that a log is a cluster's, which no node may add to by itself.
	ErrClustered = errors.New("the log belongs to a cluster")
	// ErrClosed reports that the log was closed or its Writer has stopped.
	ErrClosed = errors.New("the log is closed")
	// ErrNotFound reports a record or block that the log does not hold.
	ErrNotFound = errors.New("not in the log")
	// ErrGone matches each of the next three.
	ErrGone = errors.New("gone")
	// ErrNotKept reports a record or a payload that retention has removed.
	ErrNotKept error = goneError("no longer kept")
	// ErrErased reports a payload that has been erased.
	ErrErased error = goneError("erased")
	// ErrNoPayload reports a record that has no payload.
	ErrNoPayload error = goneError("no payload")
)

// errMoved says that a file has been replaced since the view was taken. The
// latest view has its successor.
var errMoved = errors.New("the file has been replaced")

// DamageError says where the log is damaged and how.
type DamageError struct {
	Path   string `json:"file"`
	Offset int64  `json:"offset"`
	Reason string `json:"reason"`
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("%v: %s, byte %d: %s; mend it from a backup with spoor verify --repair, or see what spoor verify --salvage would keep"+
		" (a node of a cluster repairs itself; if it cannot start and the others have a majority, empty the data directory instead)",
		ErrDamaged, e.Path, e.Offset, e.Reason)
}

// Unwrap returns [ErrDamaged].
func (e *DamageError) Unwrap() error { return ErrDamaged }

func damaged(path string, offset int64, format string, args ...any) error {
	return &DamageError{Path: path, Offset: offset, Reason: fmt.Sprintf(format, args...)}
}

func newerFormat(what string, value int) error {
	return fmt.Errorf("%w: this Spoor does not know %s %d; use the Spoor that wrote it, or a later one", ErrNewerFormat, what, value)
}

// placed turns a decoder's complaint into an error that names file and offset.
func placed(path string, offset int64, err error) error {
	if errors.Is(err, ErrNewerFormat) {
		return fmt.Errorf("%s, byte %d: %w", path, offset, err)
	}
	return damaged(path, offset, "%v", err)
}

type goneError string

func (e goneError) Error() string      { return string(e) }
func (goneError) Is(target error) bool { return target == ErrGone }
