// Package parallel spreads batches of work over the processors, and keeps their results in order.
package parallel

import "github.com/spoormq/spoor/internal/resource/processors"

// maxBatches bounds a Queue's memory. One goroutine fills and finishes all batches, and cannot keep more than these busy.
const maxBatches = 16

// A Queue is a ring of batches, which are reused. Its owner fills one, another goroutine works on it, and the owner then finishes
// it, in the order in which they were filled. While all are in use, the owner waits.
//
// The owner must call Drain in the end. After finish has failed, it is not called again, and each method returns that error.
type Queue[B any] struct {
	work   func(*B)
	finish func(*B) error
	slots  []slot[B]
	// The batches from finished up to started, which is not included, are in use.
	started, finished int
	err               error
}

type slot[B any] struct {
	batch B
	done  chan struct{}
}

// NewQueue returns a Queue whose batches begin as zero values. finish must leave a batch ready to be filled again.
func NewQueue[B any](work func(*B), finish func(*B) error) *Queue[B] {
	return &Queue[B]{work: work, finish: finish, slots: make([]slot[B], min(2*processors.Count()+1, maxBatches))}
}

func (q *Queue[B]) slot(i int) *slot[B] { return &q.slots[i%len(q.slots)] }

// Open returns the batch that is being filled.
func (q *Queue[B]) Open() *B { return &q.slot(q.started).batch }

// Start begins the work on the open batch, finishes the batches that are ready, and opens another.
func (q *Queue[B]) Start() error {
	if q.err != nil {
		return q.err
	}
	s := q.slot(q.started)
	s.done = make(chan struct{})
	go func() {
		defer close(s.done)
		q.work(&s.batch)
	}()
	q.started++
	for q.started-q.finished == len(q.slots) || q.oldestIsReady() {
		q.finishOldest()
	}
	return q.err
}

func (q *Queue[B]) oldestIsReady() bool {
	select {
	case <-q.slot(q.finished).done:
		return q.finished < q.started
	default:
		return false
	}
}

func (q *Queue[B]) finishOldest() {
	s := q.slot(q.finished)
	if <-s.done; q.err == nil {
		q.err = q.finish(&s.batch)
	}
	q.finished++
}

// Drain works on the open batch, which may be empty, and finishes all batches. No goroutine is left, and the Queue can be used again.
func (q *Queue[B]) Drain() error {
	if q.err == nil {
		q.work(q.Open())
	}
	for q.finished < q.started {
		q.finishOldest()
	}
	if q.err == nil {
		q.err = q.finish(q.Open())
	}
	return q.err
}
