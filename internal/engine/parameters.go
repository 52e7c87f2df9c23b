package engine

import (
	"context"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

// Parameters returns the parameters of one component that are set now, in no order.
func (e *Engine) Parameters(ctx context.Context, component string) (all []*record.Parameter, err error) {
	err = e.Scan(ctx, func(s *broker.Scan) {
		for p := range s.Parameters() {
			if p.Component == component {
				all = append(all, p.Parameter)
			}
		}
	})
	return all, err
}
