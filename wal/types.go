package wal

import (
	"errors"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// The values that every user of a log handles. Package format defines them, since they are stored.
type (
	// Record is one entry of the log.
	Record = format.Record
	// Position is the end of a block.
	Position = format.Position
	// Kept says how much of its history a log still has.
	Kept = format.Kept
	// BlockID identifies a block of a cluster's log by Raft term and index.
	BlockID = format.BlockID
	// Vote is the Raft state that a node stores beside its blocks.
	Vote = format.Vote
	// DamageError says where the log is damaged and how.
	DamageError = format.DamageError
)

// The errors that callers test for with [errors.Is].
var (
	// ErrDamaged is matched by every [DamageError].
	ErrDamaged = format.ErrDamaged
	// ErrNewerFormat reports intact bytes that only a later version can read.
	ErrNewerFormat = format.ErrNewerFormat
	// ErrLocked reports that another process or Writer has the log open.
	ErrLocked = logdir.ErrLocked
	// ErrClosed reports that the log was closed or its Writer has stopped.
	ErrClosed = logdir.ErrClosed
	// ErrClustered reports that a log belongs to a cluster, so no node may append to it by itself.
	ErrClustered = errors.New("the log belongs to a cluster")
	// ErrNotFound reports a record or block that the log does not contain.
	ErrNotFound = logdir.ErrNotFound
	// ErrGone matches ErrNotKept, ErrErased and ErrNoPayload.
	ErrGone = logdir.ErrGone
	// ErrNotKept reports a record or a payload that retention has removed.
	ErrNotKept = logdir.ErrNotKept
	// ErrErased reports a payload that has been erased.
	ErrErased = logdir.ErrErased
	// ErrNoPayload reports a record that has no payload.
	ErrNoPayload = logdir.ErrNoPayload
)
