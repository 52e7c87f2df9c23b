package replay

import (
	"context"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
)

// maxAdvance is how many records are folded onto a state before another
// is made from a snapshot.
const maxAdvance = 500_000

// past gives earlier states. It costs nothing until it is asked, and then only
// moves forwards.
type past struct {
	log     *wal.Reader
	options Options
	state   *recovery.Past
	// made is the record that state was made for.
	made record.Number
}

// at returns the state after record n, which is valid until the next call.
func (p *past) at(ctx context.Context, n record.Number) (_ *index.State, err error) {
	if p.state == nil || n-p.made > maxAdvance {
		if err := p.close(); err != nil {
			return nil, err
		}
		progress := func(done, total uint64) { p.options.report("folding the log", done, total) }
		if p.state, err = recovery.StateAt(ctx, p.log, uint64(n), progress); err != nil {
			return nil, err
		}
		p.made = n
		return p.state.State, nil
	}
	return p.state.State, p.state.Advance(ctx, uint64(n))
}

func (p *past) close() (err error) {
	if p.state != nil {
		err, p.state = p.state.Close(), nil
	}
	return err
}
