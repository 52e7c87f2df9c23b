// Package live hands a broker that runs in this process to package replay. Since
// other modules cannot make a [Broker], its types are no part of what replay promises.
package live

import (
	"context"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// Broker is a running node, as far as questions about its past need it.
type Broker struct {
	Node
	// Lookups, if set, are kept up beside the node, and need not be loaded for each question.
	Lookups *lookup.Index
}

// Node has a log and a state.
type Node interface {
	Log() *wal.Reader
	// View returns the state at a committed record, for the caller to close.
	View(context.Context) (*index.State, error)
	// AdmitView and AdmitFold wait for the memory for a View, and for a state that records are folded onto.
	AdmitView(context.Context) (release func(), err error)
	AdmitFold(context.Context) (_ context.Context, release func(), err error)
	// Clock returns the log's time now, and what converts the times of its records.
	Clock(context.Context) (record.ClockReading, error)
}
