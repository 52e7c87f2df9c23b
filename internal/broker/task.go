package broker

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
)

// A step's work is counted in units of about a microsecond. A record is one unit, and so are rowsPerUnit rows that the
// index changes or reads.
const (
	defaultStepBudget = 4096
	rowsPerUnit       = 4
	// definitionCost is for ending a definition, on top of its record.
	definitionCost = 3
)

// SetStepBudget makes steps shorter than usual, so that a test meets sliced work with few messages.
func (b *Broker) SetStepBudget(units int) { b.budget = units }

// work returns a counter of all the work done so far.
func (b *Broker) work() int { return b.charged + int(b.state.Work()/rowsPerUnit) }

// budgetSpent reports whether the step has used its budget, and must leave further work to later steps.
func (b *Broker) budgetSpent() bool { return b.work()-b.stepBegan >= b.budget || b.effort > stepEffort }

// A task is work that may take more than one step. It runs as a coroutine: only within a step, and never concurrently
// with other broker code. It yields only in pause and await, after which anything that it has not reserved may have
// changed. A task that needs neither is just a function call.
//
// To avoid deadlock, tasks wait in one direction only: a virtual host for connections, a connection for its commands,
// and commands for queues and exchanges.
type task struct {
	run  func()
	next func() (finished, alive bool)
	stop func()
	// yield returns from next.
	yield func(finished bool) bool

	// ready says whether it can go on. It is nil unless the task is in await.
	ready func() bool
	// beforePause is to be called if the task ever gives up its step.
	beforePause []func()
	// atomic counts the calls of atomically that it is in.
	atomic int
	// done is closed at its end, and is nil until it first gives up a step.
	done chan struct{}
}

type tasks struct {
	running *task
	// suspended tasks are resumed round-robin.
	suspended []*task
	due       timer
	// idle has a coroutine for the next task, which spares most of them a new stack.
	idle *task
	// offloaded counts the tasks whose offloaded work is not finished, and untaken has the work that has not begun.
	offloads  bool
	offloaded int
	untaken   []*Offloaded
}

// abandoned unwinds a task whose broker is closed.
type abandoned struct{}

func newTask() *task {
	t := &task{}
	t.next, t.stop = iter.Pull(func(yield func(bool) bool) {
		defer func() {
			switch p := recover().(type) {
			case nil, abandoned:
			case runtime.Error:
				// The panic goes on in another goroutine, which would not show where it began.
				panic(fmt.Errorf("%w\n%s", p, debug.Stack()))
			default:
				panic(p)
			}
		}()
		for t.yield = yield; ; {
			if t.run(); !yield(true) {
				return
			}
		}
	})
	return t
}

// Run runs f as a task. If f finishes within this step, the result is nil. Otherwise RunTimers continues it, and the
// result is closed when it has finished.
func (b *Broker) Run(f func()) (done <-chan struct{}) {
	t := b.tasks.idle
	if b.tasks.idle = nil; t == nil {
		t = newTask()
	}
	t.run = f
	b.resumeTask(t)
	return t.done
}

func (b *Broker) resumeTask(t *task) {
	all := &b.tasks
	outer := all.running
	all.running = t
	finished, _ := t.next()
	all.running = outer
	if !finished {
		if t.done == nil {
			t.done = make(chan struct{})
		}
		all.suspended = append(all.suspended, t)
		b.setTimer(&all.due, b.now)
		return
	}
	if t.done != nil {
		close(t.done)
	}
	clear(t.beforePause)
	if t.run, t.done, t.beforePause = nil, nil, t.beforePause[:0]; all.idle == nil {
		all.idle = t
	} else {
		t.stop()
	}
}

// resumeTasks gives each suspended task a turn, as far as the step goes.
func (b *Broker) resumeTasks() {
	all, next := &b.tasks, b.now
	if all.offloaded > 0 {
		next = b.now.AddMillis(offloadPoll)
	}
	for range len(all.suspended) {
		t := all.suspended[0]
		all.suspended[0], all.suspended = nil, all.suspended[1:]
		if b.charged++; t.ready != nil && !t.ready() {
			all.suspended = append(all.suspended, t)
			continue
		}
		next = b.now
		if b.resumeTask(t); b.budgetSpent() {
			break
		}
	}
	if len(all.suspended) > 0 {
		b.setTimer(&all.due, next)
	}
}

// pause suspends the running task if the step's budget is spent. A crash may then keep only the records so far.
func (b *Broker) pause() {
	if t := b.tasks.running; t != nil && t.atomic == 0 && b.budgetSpent() {
		b.suspend(t)
	}
}

// await suspends the running task until other tasks have made ready true.
func (b *Broker) await(ready func() bool) {
	if t := b.tasks.running; !ready() {
		t.ready = ready
		b.suspend(t)
		t.ready = nil
	}
}

func (b *Broker) suspend(t *task) {
	for _, f := range t.beforePause {
		f()
	}
	t.beforePause = nil
	if !t.yield(false) {
		panic(abandoned{})
	}
}

// beforePause has f called if the running task is ever suspended. So hiding unfinished work from other clients costs
// nothing when the work is small.
func (b *Broker) beforePause(f func()) {
	if t := b.tasks.running; t != nil {
		t.beforePause = append(t.beforePause, f)
	}
}

// atomically calls f with no pause, however long it takes.
func (b *Broker) atomically(f func()) {
	if t := b.tasks.running; t != nil {
		t.atomic++
		defer func() { t.atomic-- }()
	}
	f()
}

// Close abandons the tasks, as a crash would. It is called outside a step, and no step follows.
func (b *Broker) Close() {
	for _, t := range append(b.tasks.suspended, b.tasks.idle) {
		if t != nil {
			t.stop()
		}
	}
	b.tasks.suspended, b.tasks.idle = nil, nil
}

// pausing is inOrder for a task, and may pause between the values. It skips those that were deleted meanwhile.
func pausing[K cmp.Ordered, V any](b *Broker, m map[K]V) iter.Seq[V] {
	return func(yield func(V) bool) {
		keys := slices.AppendSeq(make([]K, 0, len(m)), maps.Keys(m))
		sortPausing(b, keys, cmp.Compare)
		for _, k := range keys {
			b.pause()
			b.charged += definitionCost
			if v, ok := m[k]; ok && !yield(v) {
				return
			}
		}
	}
}

// sortPausing sorts s, and may pause meanwhile. Only the running task may have access to s.
func sortPausing[E any](b *Broker, s []E, compare func(E, E) int) {
	const comparisonsPerUnit = 32
	if len(s) < defaultStepBudget {
		slices.SortFunc(s, compare)
		return
	}
	compared := 0
	slices.SortFunc(s, func(x, y E) int {
		if compared++; compared%comparisonsPerUnit == 0 {
			b.charged++
			b.pause()
		}
		return compare(x, y)
	})
}
