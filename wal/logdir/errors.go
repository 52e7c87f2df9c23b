package logdir

import (
	"errors"

	"github.com/spoormq/spoor/wal/format"
)

var (
	// ErrLocked reports that another process or Writer has the log open.
	ErrLocked = errors.New("the log is in use")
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

// ErrReplaced says that a file has been replaced since the view was taken. The
// latest view has its successor.
var ErrReplaced = errors.New("the file has been replaced")

type goneError string

func (e goneError) Error() string      { return string(e) }
func (goneError) Is(target error) bool { return target == ErrGone }

// ErrFileGone reports that one of a [Pin]'s files can no longer be read. A new Pin has what took its place.
var ErrFileGone = errors.New("the broker has removed it meanwhile, to free space or for an erasure")

// ErrStop ends a walk that has found what it was for.
var ErrStop = errors.New("stop the walk")

// maxListedChunks bounds the list in a [DamagedChunks].
const maxListedChunks = 100

// DamagedChunks is the error of a check that found damaged chunks and went on. It lists the first 100.
type DamagedChunks []*format.ChunkError

func (d DamagedChunks) Error() string { return errors.Join(d.Unwrap()...).Error() }

// Unwrap returns each chunk's error.
func (d DamagedChunks) Unwrap() (all []error) {
	for _, chunk := range d {
		all = append(all, chunk)
	}
	return all
}

func (d *DamagedChunks) Add(it *format.Item) {
	if it.Damage != nil && it.Damage.Records[0] == it.Number && len(*d) < maxListedChunks {
		*d = append(*d, it.Damage.ChunkError)
	}
}
