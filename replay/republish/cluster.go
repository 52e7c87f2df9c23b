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
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
)

const (
	// loginRetryInterval is the interval between attempts to fetch a login that this node lacks.
	loginRetryInterval = 500 * time.Millisecond
	maxLogin           = 1 << 20
)

// Fetch passes each other node's copy of a job's login to take, until take accepts one.
type Fetch func(ctx context.Context, job uint64, take func(io.Reader) error) error

// obtain returns a job's login, fetching it from another node if this one lacks it.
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

// login returns the job's URL with its password. In a cluster it waits, since the node that has the login may come back.
func (w *worker) login(ctx context.Context) (string, error) {
	if w.fetch == nil {
		return w.logins.read(w.number, w.job.URL)
	}
	defer w.lastError.Store(nil)
	for {
		if whole, err := w.logins.obtain(ctx, w.fetch, w.number, w.job.URL); err == nil {
			return whole, nil
		}
		w.lastError.Store(&retryableError{error: fmt.Errorf("no node that answers has the login for %s; start the node that began this replay, "+
			"or write the URL with its password to %s on the leader", w.job.URL, w.logins.path(w.number))})
		if err := notify.Sleep(ctx, loginRetryInterval); err != nil {
			return "", err
		}
	}
}

// Follow runs on a Raft follower. It stores the logins of the running jobs, and no others, so that the node can take the jobs over.
// Call stop, which waits for the goroutine, before closing the engine.
func Follow(e *engine.Engine, config Config) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	r := New(e, config)
	r.wg.Go(func() {
		for ctx.Err() == nil {
			if err := r.syncLogins(ctx); err != nil {
				r.logger.Debug("cannot sync the logins of replays; will try again", "error", err)
			}
			_ = notify.Sleep(ctx, loginRetryInterval)
		}
	})
	return func() {
		cancel()
		r.wg.Wait()
	}
}

func (r *Runner) syncLogins(ctx context.Context) error {
	var jobs []broker.Replay
	var last record.Number
	r.engine.PeekState(func(state *index.State) { jobs, last = broker.ReplaysIn(state), state.Record() })
	err := r.logins.keepOnly(jobs, last)
	for _, j := range jobs {
		if j.Target == record.ToBroker {
			_, failure := r.logins.obtain(ctx, r.fetch, j.Number, j.URL)
			err = errors.Join(err, failure)
		}
	}
	return err
}
