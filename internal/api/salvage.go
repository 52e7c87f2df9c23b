package api

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/spoormq/spoor/internal/record"
)

func (c *confined) salvage(ctx context.Context, e errand, s Services) error {
	return c.within(ctx, record.MayErase, "", func(ctx context.Context, r *reach) error {
		if !r.whole() {
			return fmt.Errorf("%w: a salvage is for an administrator who may erase in every vhost", errRefused)
		}
		return e.perform(ctx, s)
	})
}

// salvage fails, after its report, if damage is left.
func (e errand) salvage(ctx context.Context, s Services) error {
	report, err := s.Keeper.Salvage(ctx, e.Verb == Salvage, e.by())
	if err != nil {
		return err
	}
	if report.Executed && s.Cluster != nil {
		report.Pending = s.Cluster.AwaitErasures(ctx)
	}
	err = e.tell(Report{Salvage: report})
	if report.Left > 0 {
		err = errors.Join(err, fmt.Errorf("%s still held by a user, a consumer or a replay; run this again once that has changed",
			english.Plural(int(report.Left), "damaged payload is", "damaged payloads are")))
	}
	if len(report.Pending) > 0 {
		err = errors.Join(err, fmt.Errorf("not yet removed on %s; a node does that by itself once it has caught up", strings.Join(report.Pending, ", ")))
	}
	return err
}
