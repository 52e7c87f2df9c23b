package republish

import (
	"cmp"
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/throttle"
	"github.com/spoormq/spoor/replay"
)

// MaxJobs is the most replays that run at once.
const MaxJobs = 32

// cancelGrace is how long a cancellation waits for another broker to confirm a batch.
const cancelGrace = 2 * time.Second

// Config is what a Runner needs besides its engine.
type Config struct {
	DataDir string
	// Lookups is the look-up index of the engine's log.
	Lookups *lookup.Index
	Logger  *slog.Logger
	// FetchLogin is set in a cluster.
	FetchLogin Fetch
	// MaxMessageSize, unless it is 0, is the most bytes of an edited body that stays in this broker.
	MaxMessageSize int
}

// Runner runs a broker's replays, each in a goroutine. It is safe for concurrent use.
type Runner struct {
	engine  *engine.Engine
	lookups *lookup.Index
	logger  *slog.Logger
	logins  logins
	fetch   Fetch
	maxBody int
	wg      sync.WaitGroup
	// startLock is held while a job is logged and listed, and starts counts how often that has happened.
	startLock *semaphore.Weighted
	starts    atomic.Uint64
	outcomes  *lru.Cache[record.Number, *outcomeTracker]

	mu      sync.Mutex
	closed  bool
	workers map[record.Number]*worker
}

// New returns a runner that resumes no earlier replays.
func New(e *engine.Engine, config Config) *Runner {
	outcomes, _ := lru.New[record.Number, *outcomeTracker](cachedOutcomes) // the size is valid
	return &Runner{
		engine: e, outcomes: outcomes, lookups: config.Lookups, maxBody: config.MaxMessageSize,
		logger: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		logins: loginsIn(config.DataDir), fetch: config.FetchLogin, startLock: semaphore.NewWeighted(1), workers: map[record.Number]*worker{},
	}
}

// Start returns a runner that has resumed the replays which the last run did not finish.
func Start(ctx context.Context, e *engine.Engine, config Config) (*Runner, error) {
	r := New(e, config)
	jobs, err := r.unfinished(ctx)
	if err == nil {
		err = r.logins.keepOnly(jobs, math.MaxUint64)
	}
	if err != nil {
		return nil, fmt.Errorf("resume replays: %w", err)
	}
	for _, j := range jobs {
		r.logger.Info("resuming a replay", "replay", j.Name, "left", j.Left)
		r.launch(j.Number, j.ReplayStart)
	}
	return r, nil
}

// Close stops the workers, and leaves their jobs for the next run. Call it before the engine is closed.
func (r *Runner) Close() {
	r.mu.Lock()
	r.closed = true
	for _, w := range r.workers {
		w.cancel()
	}
	r.mu.Unlock()
	r.wg.Wait()
}

func (r *Runner) unfinished(ctx context.Context) (jobs []broker.Replay, err error) {
	err = r.engine.Do(ctx, func(b *broker.Broker) error {
		jobs = b.Replays()
		return nil
	})
	return jobs, err
}

// Plan returns what Execute would send now, and changes nothing. If the target is another broker, it logs in there to check that
// the target exists.
func (r *Runner) Plan(ctx context.Context, request Request, options replay.Options) (*Plan, error) {
	return r.withPlan(ctx, request, options, func(*planner) error { return nil })
}

// Execute makes a plan and, unless that is empty, starts its job. It returns once the job is durable. The job goes on even if ctx
// ends.
func (r *Runner) Execute(ctx context.Context, request Request, options replay.Options) (*Plan, error) {
	if err := cmp.Or(request.Validate(), request.CheckScope()); err != nil {
		return nil, err
	}
	if request.Name == "" {
		request.Name = fmt.Sprintf("replay-%s-%04x", time.Now().UTC().Format("20060102-150405"), rand.N(1<<16))
	}
	l, err := newLister(ctx, r.engine)
	if err != nil {
		return nil, err
	}
	defer l.close()
	// This memory covers both plans. Waiting for it under startLock would deadlock with callers who have memory and wait for the
	// lock.
	ctx, release, err := r.engine.AdmitFold(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	// Plans are made concurrently, so that a long search delays no other replay.
	begun, outdated := r.starts.Load(), false
	plan, err := r.withPlan(ctx, request, options, func(p *planner) error {
		return r.withStartLock(ctx, func() error {
			if outdated = r.starts.Load() != begun && !request.Again; outdated {
				return nil
			}
			return r.startJob(ctx, p, l)
		})
	})
	if !outdated {
		return plan, err
	}
	// A job that began meanwhile may have the same messages.
	err = r.withStartLock(ctx, func() (err error) {
		plan, err = r.withPlan(ctx, request, options, func(p *planner) error { return r.startJob(ctx, p, l) })
		return err
	})
	return plan, err
}

// withStartLock calls f while no other job can start.
func (r *Runner) withStartLock(ctx context.Context, f func() error) error {
	// The job that is starting may need the CPU slot that this query has.
	resume := throttle.Pause(ctx)
	err := r.startLock.Acquire(ctx, 1)
	if resume(); err != nil {
		return err
	}
	defer r.startLock.Release(1)
	return f()
}

func (r *Runner) withPlan(ctx context.Context, request Request, options replay.Options, use func(*planner) error) (*Plan, error) {
	if err := request.Validate(); err != nil {
		return nil, err
	}
	end, err := throttle.Begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	ctx, release, err := r.engine.AdmitFold(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	state, err := r.engine.ReadOnlyState(ctx)
	if err != nil {
		return nil, err
	}
	defer state.Close()
	p := newPlanner(request, replay.FromEngine(r.engine, nil, options), r.engine.Log(), r.lookups, options)
	p.maxBody = r.maxBody
	if err := p.choose(ctx, state); err != nil {
		return nil, err
	}
	if err := use(p); err != nil {
		return nil, err
	}
	return &p.plan, nil
}

// startJob logs a job and its list, unless the plan is empty. A crash before the list is complete ends the job with nothing sent.
func (r *Runner) startJob(ctx context.Context, p *planner, l *lister) error {
	if p.plan.Selected == 0 {
		return nil
	}
	if err := p.undo.checkFormat(); err != nil {
		return err
	}
	defer r.starts.Add(1)
	// A step takes effect even if ctx ends during its commit, so always wait for its result.
	uncancelled := context.WithoutCancel(ctx)
	var job record.Number
	p.job.Messages = p.plan.Selected
	var edit []byte
	if p.editor != nil {
		var salt message.Salt
		_, _ = cryptorand.Read(salt[:])
		edit = p.editor.Encode(salt)
		p.job.Edit = record.HashOf(edit, false)
	}
	err := r.engine.Do(uncancelled, func(b *broker.Broker) (err error) {
		if len(b.Replays()) >= MaxJobs {
			return fmt.Errorf("%d replays are running, which is the limit; wait for one, or cancel one", MaxJobs)
		}
		if job, err = b.StartReplay(p.job, edit); errors.Is(err, broker.ErrExists) {
			err = fmt.Errorf("%w; choose another name, or cancel it", err)
		}
		return err
	})
	if err != nil {
		return err
	}
	if p.job.Target == record.ToBroker {
		err = r.logins.write(job, p.request.URL)
	}
	if err == nil {
		if damage := index.Guard(func() { err = l.list(ctx, job, p) }); damage != nil {
			err = damage
		}
	}
	if err != nil {
		r.fail(uncancelled, job, fmt.Errorf("its messages could not be listed, and none was sent: %w", err))
		return err
	}
	p.plan.Executed, p.plan.Name, p.plan.Job = true, p.job.Name, uint64(job)
	r.launch(job, p.job)
	return nil
}

// fail ends a job as failed, unless it has already ended. If the engine has stopped, the job stays for the next run.
func (r *Runner) fail(ctx context.Context, job record.Number, cause error) {
	err := r.engine.Do(ctx, func(b *broker.Broker) error { return b.EndReplay(job, cause.Error(), record.Actor{}) })
	if err == nil {
		r.logger.Warn("a replay failed", "job", job, "error", cause)
	}
	r.forgetLogin(ctx, job)
}

// forgetLogin removes a job's password, if the job's end is committed.
func (r *Runner) forgetLogin(ctx context.Context, job record.Number) {
	jobs, err := r.unfinished(ctx)
	if err != nil || slices.ContainsFunc(jobs, func(j broker.Replay) bool { return j.Number == job }) {
		return
	}
	if err := os.RemoveAll(r.logins.path(job)); err != nil {
		r.logger.Warn("a replay's password stays on disk until the next start", "error", err)
	}
}

func (r *Runner) launch(job record.Number, started record.ReplayStart) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	w := &worker{engine: r.engine, logins: r.logins, fetch: r.fetch, number: job, job: started, cancel: cancel, done: make(chan struct{}), sending: semaphore.NewWeighted(1)}
	r.workers[job] = w
	r.wg.Go(func() {
		defer close(w.done)
		if err := w.run(ctx); err != nil && ctx.Err() == nil {
			r.fail(ctx, job, err)
		} else {
			r.forgetLogin(context.WithoutCancel(ctx), job)
		}
		cancel()
		r.mu.Lock()
		delete(r.workers, job)
		r.mu.Unlock()
	})
}

func (r *Runner) worker(job record.Number) *worker {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.workers[job]
}

// Cancel ends the running replay of that name. What it has sent stays sent.
func (r *Runner) Cancel(ctx context.Context, name, operator string) (Job, error) {
	jobs, err := r.unfinished(ctx)
	if err != nil {
		return Job{}, err
	}
	i := slices.IndexFunc(jobs, func(j broker.Replay) bool { return j.Name == name })
	if i < 0 {
		return Job{}, fmt.Errorf("a running replay named %q %w; spoor replay list shows their names and how they ended", name, broker.ErrNotFound)
	}
	job := jobs[i].Number
	// Copies that another broker has confirmed must be logged before the end, or the next replay would send them again.
	if w := r.worker(job); w != nil && w.job.Target == record.ToBroker {
		grace, stop := context.WithTimeout(ctx, cancelGrace)
		defer stop()
		if w.sending.Acquire(grace, 1) == nil {
			defer w.sending.Release(1)
		}
	}
	err = r.engine.Do(context.WithoutCancel(ctx), func(b *broker.Broker) error { return b.EndReplay(job, "", record.Actor{Operator: operator}) })
	if err != nil {
		return Job{}, err
	}
	if w := r.worker(job); w != nil {
		w.cancel()
	} else {
		r.forgetLogin(ctx, job)
	}
	return r.Await(ctx, uint64(job), nil)
}
