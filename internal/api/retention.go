package api

import (
	"context"

	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/recovery"
)

func (e errand) tellRetention(r retention.Retention, err error) error {
	if err != nil {
		return err
	}
	return e.tell(Report{Retention: &r})
}

// retention starts a broker only if there are limits to apply, and gives it those for its settings.
func (s stopped) retention(ctx context.Context, e errand) error {
	var plan retention.Retention
	err := s.inspect(ctx, func(in *recovery.Inspection) (err error) {
		plan, err = retention.RetentionIn(in.Log, in.State)
		return err
	})
	if err != nil || e.Verb == ShowRetention || plan.Removal == nil {
		return e.tellRetention(plan, err)
	}
	return s.withNode(ctx, func(n *engine.Node) error {
		options := retention.OptionsFor(*plan.Wanted())
		options.Logger = s.options.Logger
		return e.tellRetention(retention.New(n, options).ApplyLimits(ctx, e.by()))
	})
}
