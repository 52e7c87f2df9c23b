// Package datadir knows what lies where in a data directory, and how much room it has.
//
// Packages wal, index and recovery open nothing without a [Dir] or a [Part], which
// only this module can make. That is what keeps them free to change, so both must
// remain structs with an unexported field.
package datadir

import (
	"io/fs"
	"path/filepath"
)

// The names in a data directory.
const (
	LogName   = "log"
	IndexName = "index"
	// SocketName is where a running broker answers commands.
	SocketName = "admin.sock"
	// SocketPathName is a file that names another directory for that socket, where this one cannot hold it.
	SocketPathName = "admin.path"
	// RestoringName is where a restore works, inside the new data directory.
	RestoringName = "restoring"
	// NodeLockName is a file that a cluster's node locks for as long as it runs.
	NodeLockName = "node-lock"
	// BackedUpName is a file with the last record of the latest backup. It serves only to tell the lag.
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

// Log returns where the log is.
func (d Dir) Log() Part { return Part{d.join(LogName)} }

// ErrNoLog returns the error for a directory without a log, which is an [fs.ErrNotExist].
func (d Dir) ErrNoLog() error { return noLog(d) }

type noLog Dir

func (e noLog) Error() string {
	return e.path + " is not a data directory, since it has no log; give the broker's own with --data or SPOOR_DATA"
}

func (noLog) Unwrap() error { return fs.ErrNotExist }

// Index returns where the index is. All that is in there can be made again from the log.
func (d Dir) Index() Part { return Part{d.join(IndexName)} }

// Lookups returns where the summaries are that make questions about history quick.
func (d Dir) Lookups() string { return filepath.Join(d.Index().path, "history") }

// Torn returns where the torn tails are kept that were cut from the log.
func (d Dir) Torn() string { return d.join(tornName) }

// Copying returns where a node gathers a copy of its cluster's log.
func (d Dir) Copying() Dir { return Dir{d.join(copyingName)} }

// Replays returns where the logins of running replays are.
func (d Dir) Replays() string { return d.join(replaysName) }

// Part is the place of a log, an index or a snapshot.
type Part struct{ path string }

// PartAt returns the part at a path, for one that lies elsewhere than [Dir] has it.
func PartAt(path string) Part { return Part{path} }

func (p Part) String() string { return p.path }
