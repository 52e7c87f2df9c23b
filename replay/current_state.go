package replay

import (
	"context"

	"github.com/spoormq/spoor/index"
)

// WithCurrentState calls use with the state at the last record, which use must neither change nor keep. It is not a promised API.
func WithCurrentState(ctx context.Context, h *History, use func(*index.State) error) error {
	return h.withState(ctx, When{}, use)
}
