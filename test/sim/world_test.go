package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"syscall"
	"testing/synctest"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/wal"
)

// A world is one run: a machine, the lifetimes of a broker on it, and its clients.
//
// It runs in a synctest bubble, where time moves only when the world sleeps.
// The node's goroutines are the log's writer and at most one task. Both stop at
// each file operation, and the world waits for them to stop before it goes on.
// So one thing happens at a time, and the seed says which.
type world struct {
	scenario
	// rng decides what happens, and tuning what must not change a digest.
	rng, tuning  *rand.Rand
	segmentSizes []int
	disk         *disk
	checker      *checker
	report       *report

	node    *engine.Engine
	manager *retention.Manager
	task    *task
	// tasks are interrupted when working ends.
	working context.Context
	tasks   sync.WaitGroup
	// peer is set if the machine is one of a cluster's.
	peer *peer
	// skew is how far the wall clock has been set.
	skew time.Duration
	// shortRetention makes all history old enough for retention that has an age limit.
	shortRetention bool

	workload
	faults
}

func newWorld(s scenario, r *report) *world {
	return &world{
		scenario: s, report: r, checker: newChecker(r.totals), working: context.Background(),
		rng: rand.New(rand.NewPCG(s.seed, 0)), tuning: rand.New(rand.NewPCG(s.seed, 2+s.tuned)),
		segmentSizes: []int{2 << 10, 16 << 10, 64 << 10, 0},
	}
}

// A task is a call that waits for the disk, in a goroutine of its own.
type task struct {
	name string
	done bool
	err  error
}

func (w *world) chance(percent int) bool { return w.rng.IntN(100) < percent }

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func (w *world) begin(name string, f func() error) {
	w.report.event(name)
	t := &task{name: name}
	w.task = t
	w.tasks.Go(func() {
		t.err = f()
		t.done = true
	})
	w.quiesce()
}

// quiesce waits until the engine's goroutines are blocked, and lets the clients read.
func (w *world) quiesce() {
	if w.peer != nil {
		w.peer.clusterSim.quiesce()
		return
	}
	synctest.Wait()
	if t := w.task; t != nil && t.done {
		w.task = nil
		// A failing node interrupts its tasks, and gives its reason when it is closed.
		if w.serving() || w.node == nil || !errors.Is(t.err, context.Canceled) {
			w.failedWith(t.name, t.err)
		}
	}
	if w.node == nil {
		return
	}
	for _, c := range w.connections {
		c.read()
	}
	w.noteDamage()
	w.node.Peek(func(_ *broker.Broker, state *index.State) { w.checker.sawState(state) })
}

// advance lets one file operation happen, and reports false if none waits.
func (w *world) advance() bool {
	if len(w.disk.waiting) == 0 {
		return false
	}
	if w.task != nil && (w.task.name == retaining || w.task.name == erasing) {
		// Retention may be about to remove records that the checker has not read.
		w.readLog()
	}
	op := w.disk.take()
	w.report.trace("disk: %s %s", op.name, op.path)
	w.disk.allow(op)
	w.quiesce()
	return true
}

// advanceWhile lets up to the given number of operations happen.
func (w *world) advanceWhile(operations int, wanted func() bool) {
	for operations > 0 && wanted() && w.advance() {
		operations--
	}
}

// drain lets the disk catch up, also with records that nobody waits for.
func (w *world) drain() {
	if w.peer != nil {
		w.peer.clusterSim.drain()
		return
	}
	for w.advance() {
	}
	if w.serving() {
		w.node.Hurry()
		w.quiesce()
		for w.advance() {
		}
	}
}

// step runs f as a step of the broker, and does not wait for the disk.
func (w *world) step(f func(*broker.Broker)) {
	// The error is a failure that serving shows.
	_ = w.node.Step(f)
	w.quiesce()
}

func (w *world) lastRecord() (n record.Number) {
	w.node.Peek(func(_ *broker.Broker, state *index.State) { n = state.Record() })
	return n
}

func (w *world) serving() bool {
	// The engine outlives a role, so it may have begun another that the simulation has yet to notice.
	if w.node == nil || w.peer != nil && (w.peer.role == nil || w.peer.role != w.peer.seenRole) {
		return false
	}
	select {
	case <-w.node.Failed():
		return false
	default:
		return true
	}
}

// sleep lets time pass, and then fires the timers that are due.
func (w *world) sleep(d time.Duration) {
	w.report.trace("%v pass", d)
	time.Sleep(d)
	w.quiesce()
	w.step((*broker.Broker).RunTimers)
}

// supply reads the payloads that the broker has asked for.
func (w *world) supply() {
	var wanted int
	w.node.Peek(func(b *broker.Broker, _ *index.State) { wanted = len(b.Wanted()) })
	if wanted == 0 {
		return
	}
	w.report.event("payloads fetched for routing")
	w.disk.failReads = !w.lockstep && w.chance(10)
	unread, _ := w.node.Supply()
	if errors.Is(unread, wal.ErrNotKept) || errors.Is(unread, wal.ErrErased) {
		// It may have left its queue since the broker asked, which then does not ask again.
		unread, _ = w.node.Supply()
	}
	switch {
	case w.disk.failReads && unread != nil:
		w.report.event("fault: failed read")
	case errors.Is(unread, wal.ErrNotFound) && w.disk.isWaiting(opSeal, ""):
		// A deposed leader has dropped what is not committed, and stops once it runs again.
	default:
		w.failedWith("reading a payload", unread)
	}
	w.disk.failReads = false
	w.quiesce()
}

// open begins a lifetime of the broker, with its own storage options.
func (w *world) open() {
	w.disk.dead = false
	config := w.configure()
	w.begin("recovery", func() (err error) {
		w.node, err = engine.Open(context.Background(), config)
		return err
	})
}

func (w *world) configure() engine.Config {
	config := engine.Config{
		DataDir: w.disk.dataDir, Manual: true, StepBudget: w.chooseStepBudget(), Logger: slog.New(logHandler{w}),
		Skew: func() time.Duration { return w.skew },
		Log: wal.Options{
			SegmentSize: pick(w.tuning, w.segmentSizes...), NoCompression: w.tuning.IntN(2) == 0,
			Intercept: w.disk.intercept, Observe: w.disk.observe,
		},
	}
	if w.report.verbose {
		config.OnRecord = func(r record.Record) { w.report.trace("    record: %T %q", r, fmt.Sprintf("%+v", r)) }
	}
	return config
}

// halt ends the process, wherever it is. Its clients hear nothing more.
func (w *world) halt() {
	w.connections, w.manager = nil, nil
	w.disk.kill()
	w.quiesce()
	if n := w.node; n != nil {
		w.node = nil
		w.failedWith("the broker", n.Close())
	}
}

// readLog feeds the checker the records that have been committed since the last call.
func (w *world) readLog() bool {
	if w.peer != nil {
		return w.peer.clusterSim.readLog() == w.node.Log().End().Record
	}
	err := w.node.Log().Scan(context.Background(), uint64(w.checker.record)+1, w.checker.read)
	w.failedWith("reading the log", err)
	return err == nil
}

// audit checks all that has happened. No client may be waiting for anything.
func (w *world) audit() bool {
	w.drain()
	if !w.serving() || !w.readLog() {
		return false
	}
	w.checker.checkClients()
	w.checkErased()
	w.checker.erased = nil
	var err error
	w.node.Peek(func(_ *broker.Broker, state *index.State) { err = index.Guard(func() { w.checker.checkState(state) }) })
	check(err)
	return true
}

// A logHandler acts as the operator, who reads what the broker logs.
type logHandler struct{ *world }

func (logHandler) Enabled(context.Context, slog.Level) bool { return true }
func (l logHandler) WithAttrs([]slog.Attr) slog.Handler     { return l }
func (l logHandler) WithGroup(string) slog.Handler          { return l }

func (l logHandler) Handle(_ context.Context, r slog.Record) error {
	values := map[string]any{}
	r.Attrs(func(a slog.Attr) bool { values[a.Key] = a.Value.Any(); return true })
	switch {
	case values["digest"] != nil:
		l.report.trace("recovered record %v with digest %v", values["record"], values["digest"])
		l.checker.recovered(values["record"].(record.Number), values["digest"].(string))
	case values["kept"] != nil:
		l.report.event("torn tails cut")
		l.cutTail = true
	case values["discarded_bytes"] != nil:
		l.report.event("torn tails not kept")
		l.failedWith("keeping a torn tail", syscall.ENOSPC)
	case values["first_record"] != nil:
		l.reported = true
	case values["why"] != nil:
		l.report.event("index rebuilt")
	}
	return nil
}

// failedWith takes an error from the broker, which an injected fault must explain.
func (w *world) failedWith(what string, err error) {
	switch {
	case err == nil:
	case w.injected != nil && errors.Is(err, w.injected), w.damage != nil && errors.Is(err, wal.ErrDamaged):
		w.reported = true
	case !errors.Is(err, errCrashed):
		violate(2, "%s failed with no fault to account for it: %v", what, err)
	}
}
