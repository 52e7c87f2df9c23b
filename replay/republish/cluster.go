package republish

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
)

const (
	// loginsEvery is the pause between two looks for a login that a node lacks.
	loginsEvery = 500 * time.Millisecond
	maxLogin    = 1 << 20
)

// Fetch offers take the other nodes' logins for a job until that accepts one.
type Fetch func(ctx context.Context, job uint64, take func(io.Reader) error) error

// obtain returns a job's login, which it first gets from another node if need be.
func (l logins) obtain(ctx context.Context, fetch Fetch, job record.Number, public string) (string, error) {
	if whole, err := l.read(job, public); err == nil {
		return whole, nil
	}
	err := fetch(ctx, uint64(job), func(from io.Reader) error {
		whole, err := io.ReadAll(io.LimitReader(from, maxLogin))
		if err != nil {
			return err
		}
		return l.write(job, string(whole))
	})
	if err != nil {
		return "", err
	}
	return l.read(job, public)
}

// login waits in a cluster, where the node that has it may come back.
func (w *worker) login(ctx context.Context) (string, error) {
	if w.fetch == nil {
		return w.logins.read(w.number, w.job.URL)
	}
	defer w.hindered.Store(nil)
	for {
		if whole, err := w.logins.obtain(ctx, w.fetch, w.number, w.job.URL); err == nil {
			return whole, nil
		}
		w.hindered.Store(&hindrance{error: fmt.Errorf("no node that answers has the login for %s; start the node that began this replay, "+
			"or write the URL with its password to %s on the leader", w.job.URL, w.logins.path(w.number))})
		select {
		case <-time.After(loginsEvery):
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

// A Follower keeps the logins of the jobs that run, and of no others, so that its node can take them over.
type Follower struct {
	stop context.CancelFunc
	done chan struct{}
}

// Follow starts a Follower. Close it before its node.
func Follow(n *engine.Node, config Config) *Follower {
	ctx, stop := context.WithCancel(context.Background())
	f, r := &Follower{stop, make(chan struct{})}, New(n, config)
	go func() {
		defer close(f.done)
		for ctx.Err() == nil {
			if err := r.mirrorLogins(ctx); err != nil {
				r.logger.Debug("cannot keep the replays' logins; will try again", "error", err)
			}
			select {
			case <-time.After(loginsEvery):
			case <-ctx.Done():
			}
		}
	}()
	return f
}

// Close waits for the work to end.
func (f *Follower) Close() {
	f.stop()
	<-f.done
}

func (r *Runner) mirrorLogins(ctx context.Context) error {
	var jobs []broker.Replay
	var last record.Number
	r.node.PeekState(func(state *index.State) { jobs, last = broker.ReplaysIn(state), state.Record() })
	err := r.logins.keepOnly(jobs, last)
	for _, j := range jobs {
		if j.Target == record.ToBroker {
			_, failure := r.logins.obtain(ctx, r.fetch, j.Number, j.URL)
			err = errors.Join(err, failure)
		}
	}
	return err
}
