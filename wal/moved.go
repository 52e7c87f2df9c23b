package wal

import (
	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// Former names, for the callers that do not import the subpackages yet.
type (
	ChunkError    = format.ChunkError
	Copy          = logdir.Copy
	DamagedChunks = logdir.DamagedChunks
)

// Receive is [logdir.Receive].
var Receive = logdir.Receive
