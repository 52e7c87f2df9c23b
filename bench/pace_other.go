//go:build !linux

package bench

import (
	"context"
	"time"

	"github.com/spoormq/spoor/internal/notify"
)

type pacer struct{ ctx context.Context }

func newPacer(ctx context.Context) (*pacer, error) { return &pacer{ctx}, nil }

// sleepUntil returns at t, or earlier if the pacer's context ends.
func (p *pacer) sleepUntil(t time.Time) { _ = notify.Sleep(p.ctx, time.Until(t)) }
