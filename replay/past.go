package replay

import (
	"context"
	"errors"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/recovery"
)

// maxAdvance is how many records are folded onto a state before another
// is made from a snapshot.
const maxAdvance = 500_000

// maxHold is how long a question that follows the log keeps a state, whose memory others may be waiting for.
const maxHold = 30 * time.Second

// past gives earlier states. It costs nothing until it is asked, and then only
// moves forwards.
type past struct {
	history *History
	state   *recovery.Past
	// release gives a running broker back the memory for state.
	release func()
	// made is the record that state was made for, and madeAt when.
	made   record.Number
	madeAt time.Time
}

// at returns the state after record n, which is valid until the next call.
func (p *past) at(ctx context.Context, n record.Number) (_ *index.State, err error) {
	if p.state == nil || n-p.made > maxAdvance {
		if err := p.close(); err != nil {
			return nil, err
		}
		h := p.history
		if h.broker != nil {
			if ctx, p.release, err = h.broker.AdmitFold(ctx); err != nil {
				return nil, err
			}
		}
		progress := func(done, total uint64) { h.options.report("folding the log", done, total) }
		if p.state, err = recovery.StateAt(ctx, h.log, uint64(n), progress); err != nil {
			return nil, errors.Join(err, p.close())
		}
		p.made, p.madeAt = n, time.Now()
		return p.state.State, nil
	}
	return p.state.State, p.state.Advance(ctx, uint64(n))
}

// waitForRecord is the log's Wait, and closes the state once that has been held for long enough.
func (p *past) waitForRecord(ctx context.Context, n uint64) error {
	defer throttle.Pause(ctx)()
	if p.state != nil {
		holding, cancel := context.WithDeadline(ctx, p.madeAt.Add(maxHold))
		defer cancel()
		if holding.Err() == nil && p.history.log.Wait(holding, n) == nil {
			return nil
		}
		if err := p.close(); err != nil {
			return err
		}
	}
	return p.history.log.Wait(ctx, n)
}

func (p *past) close() (err error) {
	if p.state != nil {
		err, p.state = p.state.Close(), nil
	}
	if p.release != nil {
		p.release()
		p.release = nil
	}
	return err
}
