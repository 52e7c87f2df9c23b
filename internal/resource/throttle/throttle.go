// Package throttle keeps questions about history from taking a running broker's processors and memory.
//
// A request's context carries its question, which belongs to the goroutine that answers it.
// With any other context, as on a stopped broker's directory, the functions here limit nothing.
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
	// timeSlice is how long a question runs before those that wait have their turn.
	timeSlice = 10 * time.Millisecond
	// A user's question is taken to need questionBytes for its buffers, and at least minQuestions may be under way.
	questionBytes = 2 << 20
	minQuestions  = 12
	// grain is the step in which a Tally is counted. Its first is free, so a small question never fails for a large one.
	grain = 256 << 10
)

var (
	// ErrBusy refuses a question while too many are under way.
	ErrBusy = errors.New("too many questions about history are under way")
	// ErrMemory ends a question that would keep too much.
	ErrMemory = errors.New("the question needs more memory than the broker has for questions")
)

// A Limiter is shared by all questions to one broker.
type Limiter struct {
	processors, large *semaphore.Weighted
	maxQuestions      int64
	maxBytes          int64
	questions, bytes  atomic.Int64
}

// New returns a limiter that lets so many questions run at once, and keep so many bytes together.
func New(processors, bytes int) *Limiter {
	return &Limiter{
		processors: semaphore.NewWeighted(int64(processors)), large: semaphore.NewWeighted(1),
		maxQuestions: int64(max(minQuestions, bytes/questionBytes)), maxBytes: int64(bytes),
	}
}

type question struct {
	*Limiter
	counted bool
	// depth counts the calls of Begin that have not ended.
	depth int
	// since is when it got its processor, or zero while it has none.
	since time.Time
	kept  int64
}

type questionKey struct{}

// Attach returns the context of a request, which is not limited until it calls Begin.
// One that is not counted is never refused, so that users cannot keep an operator out.
func (l *Limiter) Attach(ctx context.Context, counted bool) context.Context {
	return context.WithValue(ctx, questionKey{}, &question{Limiter: l, counted: counted})
}

// Without returns a context for work that others wait for, and that must not wait for a question's turn.
func Without(ctx context.Context) context.Context {
	return context.WithValue(ctx, questionKey{}, (*question)(nil))
}

// begun returns nil outside Begin.
func begun(ctx context.Context) *question {
	if q, _ := ctx.Value(questionKey{}).(*question); q != nil && q.depth > 0 {
		return q
	}
	return nil
}

// Begin waits for a processor. Until the caller calls end, it must call Yield often, and Pause before a long wait.
func Begin(ctx context.Context) (end func(), err error) {
	q, _ := ctx.Value(questionKey{}).(*question)
	if q == nil {
		return func() {}, nil
	}
	if q.depth++; q.depth == 1 && q.counted && q.questions.Add(1) > q.maxQuestions {
		err = fmt.Errorf("%w: this broker takes %d, follows included; wait for one to end", ErrBusy, q.maxQuestions)
	} else {
		err = Yield(ctx)
	}
	if err != nil {
		q.end()
		return nil, err
	}
	return q.end, nil
}

func (q *question) end() {
	if q.depth--; q.depth > 0 {
		return
	}
	q.rest()
	q.bytes.Add(-q.kept)
	if q.kept = 0; q.counted {
		q.questions.Add(-1)
	}
}

func (q *question) rest() {
	if !q.since.IsZero() {
		q.since = time.Time{}
		q.processors.Release(1)
	}
}

// Yield is ctx.Err, and first lets other questions run if this one's slice is over.
func Yield(ctx context.Context) error {
	if q := begun(ctx); q != nil && (q.since.IsZero() || time.Since(q.since) >= timeSlice) {
		if q.rest(); q.processors.Acquire(ctx, 1) == nil {
			q.since = time.Now()
		}
	}
	return ctx.Err()
}

// Pause gives up the processor until resume is called.
func Pause(ctx context.Context) (resume func()) {
	if q := begun(ctx); q != nil {
		q.rest()
	}
	// The question meets the end of ctx at its next Yield.
	return func() { _ = Yield(ctx) }
}

// Alone waits until no other question holds something large, such as a message of many megabytes.
func Alone(ctx context.Context) (release func(), err error) {
	q := begun(ctx)
	if q == nil {
		return func() {}, nil
	}
	defer Pause(ctx)()
	if err := q.large.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	return func() { q.large.Release(1) }, nil
}

// A Tally counts the memory of something that grows with what a question reads, until the question ends.
// The zero Tally has no limit.
type Tally struct {
	q    *question
	kept int64
}

// NewTally returns an empty one.
func NewTally(ctx context.Context) Tally { return Tally{q: begun(ctx)} }

// Set changes the size, unless there is no room for it.
func (t *Tally) Set(bytes int) error {
	more := int64(bytes/grain*grain) - t.kept
	if t.q == nil || more == 0 {
		return nil
	}
	if t.q.bytes.Add(more) > t.q.maxBytes && more > 0 {
		t.q.bytes.Add(-more)
		return fmt.Errorf("%w, which is %d MiB for all of them; ask about a shorter time, or ask a stopped broker or a restored backup", ErrMemory, t.q.maxBytes>>20)
	}
	t.kept, t.q.kept = t.kept+more, t.q.kept+more
	return nil
}
