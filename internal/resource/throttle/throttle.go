// Package throttle limits the processors and memory that history queries take from a running broker.
//
// A request's context carries its query, which belongs to the goroutine that runs it. With any other context, as on a stopped
// broker's directory, these functions limit nothing.
package throttle

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// timeSlice is how long a query runs before waiting queries get a turn. Go's scheduler has no priorities, so a client may have
	// to wait this long too.
	timeSlice = 500 * time.Microsecond
	// While the broker is busy, a query rests for restFactor times as long as it has run, up to maxRest. That leaves room for
	// clients beside the query, its garbage collection and whatever reads its result.
	restFactor = 3
	maxRest    = 100 * time.Millisecond
	// The broker counts as busy for busyFor after its log was seen to grow, which covers the time between two slow syncs.
	busyFor = 50 * time.Millisecond
	// A user's query is assumed to need queryBytes for its buffers. At least minQueries may run at once.
	queryBytes = 2 << 20
	minQueries = 12
	// granularity is the unit in which a Tally is counted. The first unit is free, so a small query never fails because of a large
	// one.
	granularity = 256 << 10
)

var (
	// ErrBusy rejects a query while too many are running.
	ErrBusy = errors.New("too many history queries are running")
	// ErrMemory ends a query that would use too much memory.
	ErrMemory = errors.New("the query needs more memory than the broker has for queries")
)

// A Limiter is shared by all queries to one broker.
type Limiter struct {
	processors, large *semaphore.Weighted
	maxQueries        int64
	maxBytes          int64
	queries, bytes    atomic.Int64
	logEnd            func() uint64
}

// New returns a limiter under which all queries share the given processors and bytes. logEnd returns the number of the log's last
// record, which shows whether the broker is busy.
func New(processors, bytes int, logEnd func() uint64) *Limiter {
	return &Limiter{
		processors: semaphore.NewWeighted(int64(processors)), large: semaphore.NewWeighted(1),
		maxQueries: int64(max(minQueries, bytes/queryBytes)), maxBytes: int64(bytes), logEnd: logEnd,
	}
}

type query struct {
	*Limiter
	counted bool
	// depth counts the calls of Begin that have not ended.
	depth int
	// since is when it got its processor, or zero while it has none.
	since time.Time
	// ran is how long it has run in this time slice before that.
	ran time.Duration
	// seenEnd is the end of the log after its last time slice, and grew is when it last saw that change.
	seenEnd uint64
	grew    time.Time
	used    int64
}

type queryKey struct{}

// Attach returns the context for a request, which is not limited until it calls Begin. A request that is not counted is never
// rejected, so that users cannot lock an operator out.
func (l *Limiter) Attach(ctx context.Context, counted bool) context.Context {
	return context.WithValue(ctx, queryKey{}, &query{Limiter: l, counted: counted})
}

// Without returns an unlimited context, for work that others wait for and that must not queue behind queries.
func Without(ctx context.Context) context.Context {
	return context.WithValue(ctx, queryKey{}, (*query)(nil))
}

// running returns the context's query, or nil outside Begin.
func running(ctx context.Context) *query {
	if q, _ := ctx.Value(queryKey{}).(*query); q != nil && q.depth > 0 {
		return q
	}
	return nil
}

// Begin waits for a processor. Until the caller calls end, it must call Yield often, and Pause before a long wait.
func Begin(ctx context.Context) (end func(), err error) {
	q, _ := ctx.Value(queryKey{}).(*query)
	if q == nil {
		return func() {}, nil
	}
	if q.depth++; q.depth == 1 && q.counted && q.queries.Add(1) > q.maxQueries {
		err = fmt.Errorf("%w: this broker allows %d, including those with --follow; wait for one to end", ErrBusy, q.maxQueries)
	} else {
		err = Yield(ctx)
	}
	if err != nil {
		q.end()
		return nil, err
	}
	return q.end, nil
}

func (q *query) end() {
	if q.depth--; q.depth > 0 {
		return
	}
	q.releaseProcessor()
	q.bytes.Add(-q.used)
	if q.used = 0; q.counted {
		q.queries.Add(-1)
	}
}

func (q *query) releaseProcessor() {
	if !q.since.IsZero() {
		q.ran, q.since = q.ran+time.Since(q.since), time.Time{}
		q.processors.Release(1)
	}
}

// Yield lets clients and other queries run if this one's time slice is over, and returns ctx.Err.
func Yield(ctx context.Context) error {
	q := running(ctx)
	if q == nil {
		return ctx.Err()
	}
	if !q.since.IsZero() && q.ran+time.Since(q.since) >= timeSlice {
		q.endTimeSlice()
	}
	if q.since.IsZero() && q.processors.Acquire(ctx, 1) == nil {
		q.since = time.Now()
	}
	return ctx.Err()
}

// endTimeSlice keeps the processor while it rests, so that many queries take no more from clients than one for each processor.
func (q *query) endTimeSlice() {
	now, end := time.Now(), q.logEnd()
	if end != q.seenEnd && q.seenEnd != 0 {
		q.grew = now
	}
	if q.seenEnd = end; now.Sub(q.grew) < busyFor {
		time.Sleep(min(restFactor*(q.ran+now.Sub(q.since)), maxRest))
	}
	q.releaseProcessor()
	q.ran = 0
}

// Pause gives up the processor until resume is called.
func Pause(ctx context.Context) (resume func()) {
	if q := running(ctx); q != nil {
		q.releaseProcessor()
	}
	// If ctx has ended, the query finds out at its next Yield.
	return func() { _ = Yield(ctx) }
}

// Exclusive waits until no other query has something large in memory, such as a message of many megabytes.
func Exclusive(ctx context.Context) (release func(), err error) {
	q := running(ctx)
	if q == nil {
		return func() {}, nil
	}
	defer Pause(ctx)()
	if err := q.large.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	return func() { q.large.Release(1) }, nil
}

// A Tally counts the memory of a structure that grows with what a query reads, until the query ends. The zero Tally has no limit.
type Tally struct {
	q    *query
	used int64
}

// NewTally returns an empty Tally for the context's query.
func NewTally(ctx context.Context) Tally { return Tally{q: running(ctx)} }

// Set changes the size, unless there is no room for it.
func (t *Tally) Set(bytes int) error {
	more := int64(bytes/granularity*granularity) - t.used
	if t.q == nil || more == 0 {
		return nil
	}
	if t.q.bytes.Add(more) > t.q.maxBytes && more > 0 {
		t.q.bytes.Add(-more)
		return fmt.Errorf("%w, which is %d MiB for all of them; query a shorter period, or query a stopped broker or a restored backup", ErrMemory, t.q.maxBytes>>20)
	}
	t.used, t.q.used = t.used+more, t.q.used+more
	return nil
}
