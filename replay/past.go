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

// maxAdvance is how many records are applied to a state before it is quicker to load another from a snapshot.
const maxAdvance = 500_000

// maxStateAge is how long [History.Follow] keeps a state open. Other queries may be waiting for its memory.
const maxStateAge = 30 * time.Second

// pastState provides earlier states. It loads nothing until first used, and then only moves forwards.
type pastState struct {
	history *History
	state   *recovery.Past
	// release returns the state's memory to a running broker's budget.
	release func()
	// loadedFor is the record that state was loaded for, and loadedAt is when.
	loadedFor record.Number
	loadedAt  time.Time
}

// at returns the state after record n, which is valid until the next call.
func (p *pastState) at(ctx context.Context, n record.Number) (_ *index.State, err error) {
	if p.state == nil || n-p.loadedFor > maxAdvance {
		if err := p.close(); err != nil {
			return nil, err
		}
		h := p.history
		if h.broker != nil {
			if ctx, p.release, err = h.broker.AdmitFold(ctx); err != nil {
				return nil, err
			}
		}
		progress := func(done, total uint64) { h.options.report("rebuilding the state", done, total) }
		if p.state, err = recovery.StateAt(ctx, h.log, uint64(n), progress); err != nil {
			return nil, errors.Join(err, p.close())
		}
		p.loadedFor, p.loadedAt = n, time.Now()
		return p.state.State, nil
	}
	return p.state.State, p.state.Advance(ctx, uint64(n))
}

// waitForRecord waits until record n is committed, and closes the state once it has been open for maxStateAge.
func (p *pastState) waitForRecord(ctx context.Context, n uint64) error {
	defer throttle.Pause(ctx)()
	if p.state != nil {
		bounded, cancel := context.WithDeadline(ctx, p.loadedAt.Add(maxStateAge))
		defer cancel()
		if bounded.Err() == nil && p.history.log.Wait(bounded, n) == nil {
			return nil
		}
		if err := p.close(); err != nil {
			return err
		}
	}
	return p.history.log.Wait(ctx, n)
}

func (p *pastState) close() (err error) {
	if p.state != nil {
		err, p.state = p.state.Close(), nil
	}
	if p.release != nil {
		p.release()
		p.release = nil
	}
	return err
}
