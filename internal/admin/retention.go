package admin

import (
	"context"

	"github.com/spoormq/spoor/internal/keeper"
	"github.com/spoormq/spoor/internal/node"
	"github.com/spoormq/spoor/recovery"
)

func (e errand) tellRetention(r keeper.Retention, err error) error {
	if err != nil {
		return err
	}
	return e.tell(Report{Retention: &r})
}

// retention starts a broker only if there are limits to apply, and gives it those for its settings.
func (s stopped) retention(ctx context.Context, e errand) error {
	var plan keeper.Retention
	err := s.inspect(ctx, func(in *recovery.Inspection) (err error) {
		plan, err = keeper.RetentionIn(in.Log, in.State)
		return err
	})
	if err != nil || e.Verb == ShowRetention || plan.Removal == nil {
		return e.tellRetention(plan, err)
	}
	return s.withNode(ctx, func(n *node.Node) error {
		options := keeper.OptionsFor(*plan.Wanted())
		options.Logger = s.options.Logger
		return e.tellRetention(keeper.New(n, options).ApplyLimits(ctx, e.by()))
	})
}
