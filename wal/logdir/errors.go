package logdir

import (
	"errors"

	"github.com/spoormq/spoor/wal/format"
)

// Package wal exports and documents these errors.
var (
	ErrLocked   = errors.New("the log is in use")
	ErrClosed   = errors.New("the log is closed")
	ErrNotFound = errors.New("not in the log")
	ErrGone     = errors.New("gone")

	ErrNotKept   error = goneError("no longer kept")
	ErrErased    error = goneError("erased")
	ErrNoPayload error = goneError("no payload")
)

// ErrReplaced reports that a file has been replaced since the reader got its version. [WithVersion] then retries.
var ErrReplaced = errors.New("the file has been replaced")

type goneError string

func (e goneError) Error() string      { return string(e) }
func (goneError) Is(target error) bool { return target == ErrGone }

// ErrFileGone reports that one of a [Pin]'s files can no longer be read. A new Pin has its successor.
var ErrFileGone = errors.New("the broker has removed it meanwhile, to free space or for an erasure")

// ErrStop is what a visitor returns to end a walk early.
var ErrStop = errors.New("stop the walk")

// maxListedChunks bounds the list in a [DamagedChunks].
const maxListedChunks = 100

// DamagedChunks is the error of a check that found only damaged chunks. It lists the first 100.
type DamagedChunks []*format.ChunkError

func (d DamagedChunks) Error() string { return errors.Join(d.Unwrap()...).Error() }

// Unwrap returns each chunk's error.
func (d DamagedChunks) Unwrap() (all []error) {
	for _, chunk := range d {
		all = append(all, chunk)
	}
	return all
}

// Add lists the item's chunk, if that is damaged and the item is its first.
func (d *DamagedChunks) Add(it *format.Item) {
	if it.Damage != nil && it.Damage.Records[0] == it.Number && len(*d) < maxListedChunks {
		*d = append(*d, it.Damage.ChunkError)
	}
}
