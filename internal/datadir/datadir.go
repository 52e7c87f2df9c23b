// Package datadir defines the layout of a data directory (datadir.go), measures and reserves its disk space (space.go), and writes
// files durably (fs.go). A new file or folder in a data directory gets its name in datadir.go.
package datadir

import (
	"io/fs"
	"path/filepath"
)

// The names in a data directory.
const (
	LogName   = "log"
	IndexName = "index"
	// SocketName is the Unix socket on which a running broker takes commands.
	SocketName = "admin.sock"
	// SocketPathName is a file that names another directory for that socket, if the data directory cannot contain it.
	SocketPathName = "admin.path"
	// RestoringName is a restore's staging directory, inside the new data directory.
	RestoringName = "restoring"
	// NodeLockName is a file that a cluster's node locks for as long as it runs.
	NodeLockName = "node-lock"
	// BackedUpName is a file with the last record of the latest backup. It is only used to report the backup lag.
	BackedUpName = "backed-up"

	tornName    = "torn"
	copyingName = "copying"
	replaysName = "replays"
	reserveName = "reserve"
)

// OwnerName is a file in the index's directory with the id of its log.
const OwnerName = "log-id"

// Dir is a data directory, which need not exist yet.
type Dir struct{ path string }

// At returns the data directory at a path.
func At(path string) Dir { return Dir{path} }

// OfLog returns the data directory whose log is at a path.
func OfLog(path string) Dir { return Dir{filepath.Dir(path)} }

func (d Dir) String() string { return d.path }

func (d Dir) join(name string) string { return filepath.Join(d.path, name) }

// Log returns the log's directory.
func (d Dir) Log() Part { return Part{d.join(LogName)} }

// ErrNoLog returns the error for a directory without a log, which is an [fs.ErrNotExist].
func (d Dir) ErrNoLog() error { return noLog(d) }

type noLog Dir

func (e noLog) Error() string {
	return e.path + " is not a data directory, since it has no log; name the broker's data directory with --data or SPOOR_DATA"
}

func (noLog) Unwrap() error { return fs.ErrNotExist }

// Index returns the index's directory. Everything in it can be rebuilt from the log.
func (d Dir) Index() Part { return Part{d.join(IndexName)} }

// Lookups returns the directory of the summaries that speed up history queries.
func (d Dir) Lookups() string { return filepath.Join(d.Index().path, "history") }

// Torn returns the directory that keeps the torn tails that were cut from the log.
func (d Dir) Torn() string { return d.join(tornName) }

// Copying returns the staging directory in which a node receives a copy of its cluster's log.
func (d Dir) Copying() Dir { return Dir{d.join(copyingName)} }

// Replays returns the directory with the credentials of running replays.
func (d Dir) Replays() string { return d.join(replaysName) }

// Part is the place of a log, an index or a snapshot.
type Part struct{ path string }

// PartAt returns the part at a path, for one that lies elsewhere than [Dir] has it.
func PartAt(path string) Part { return Part{path} }

func (p Part) String() string { return p.path }
