package compare

import (
	"context"
	"errors"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/process"
)

// brokers are the contenders' brokers that have been launched.
type brokers struct {
	launched map[*process.Launcher]*process.Broker
}

// use calls run with a contender's broker, whose process is nil unless it is launched. A launched broker is suspended
// outside its own runs, so that its deferred work, such as compaction, slows its own next run and not another broker's.
func (b *brokers) use(ctx context.Context, contender Contender, run func(bench.Target, *process.Broker) error) (err error) {
	if contender.Launcher == nil {
		return run(contender.Target, nil)
	}
	p := b.launched[contender.Launcher]
	if p == nil {
		if p, err = contender.Launcher.Launch(ctx); err != nil {
			return err
		}
		if b.launched == nil {
			b.launched = map[*process.Launcher]*process.Broker{}
		}
		b.launched[contender.Launcher] = p
	}
	if err := p.Resume(); err != nil {
		return err
	}
	return errors.Join(run(bench.LaunchedTarget(p), p), p.Suspend())
}

// Close ends the brokers that were launched, and removes their data.
func (b *brokers) Close() error { return b.discard(func(*process.Launcher) bool { return true }) }

func (b *brokers) discardSpoors() error {
	return b.discard(func(l *process.Launcher) bool { return l.Spoor })
}

func (b *brokers) discard(which func(*process.Launcher) bool) (err error) {
	for launcher, p := range b.launched {
		if which(launcher) {
			err = errors.Join(err, p.Discard())
			delete(b.launched, launcher)
		}
	}
	return err
}
