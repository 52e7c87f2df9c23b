package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

var errStopped = errors.New("the broker is stopping")

// The engine runs the broker's steps, one at a time.
//
// Whoever has work takes the lock, lets the broker decide, and appends the
// records to the log's open block. That is all memory: nothing under the lock
// waits for a socket or a sync. The step's effects wait at the gate until the
// log has committed its last record. So while one block syncs, any number of
// steps fill the next.
type engine struct {
	store *wal.Store
	// log is nil on a follower, which takes no steps.
	log      *wal.Group
	logger   *slog.Logger
	gate     gate
	logins   logins
	blocking blocking
	damage   damageWatch
	// congested is the AMQP server's Congested.
	congested func() bool
	paging    paging
	readers   readers

	// working ends at the first failure, with that as its cause.
	working context.Context
	giveUp  context.CancelCauseFunc

	// Each of these holds at most one signal for a chore.
	alarmMoved, payloadsWanted, checkpointDue, offloaded chan struct{}
	// checkpointing is held for the whole of a checkpoint.
	checkpointing sync.Mutex
	// folding is held while a follower folds. It comes before checkpointing.
	folding sync.Mutex
	// bulk is taken before mu, by all steps of clients but the quick ones.
	bulk sync.Mutex
	// manual is as in Config.
	manual bool

	// surveying is taken before mu.
	surveying sync.Mutex

	mu      timedLock
	broker  *broker.Broker
	state   *index.State
	staging staging
	clock   clock
	// alarm is the time that ringAlarms is waiting for, or 0.
	alarm        record.Time
	stopped      bool
	clusterNamer func(*broker.Broker) string
}

func newEngine(store *wal.Store, log *wal.Group, state *index.State, config *Config) *engine {
	e := &engine{
		store: store, log: log, logger: config.logger(), state: state, logins: newLogins(), manual: config.Manual,
		mu:      timedLock{onHeld: config.OnStep},
		gate:    gate{committed: state.Record(), onConfirm: config.OnConfirm, limit: gateLimit(config.Memory)},
		staging: staging{log: log, onRecord: config.OnRecord},
		clock:   clock{last: state.Time(), readAt: time.Now(), skew: config.Skew, clockError: config.ClockError},

		alarmMoved: make(chan struct{}, 1), payloadsWanted: make(chan struct{}, 1), checkpointDue: make(chan struct{}, 1),
		offloaded: make(chan struct{}, 1), paging: paging{wanted: make(chan struct{}, 1)}, readers: newReaders(config.Memory),
	}
	e.damage.due = make(chan struct{}, 1)
	e.working, e.giveUp = context.WithCancelCause(context.Background())
	return e
}

// fail stops the broker for good, unless err is nil.
func (e *engine) fail(err error) {
	if err != nil {
		e.giveUp(err)
	}
}

// failState is fail for an error of the state's, and adds the remedy.
func (e *engine) failState(err error) error {
	if errors.Is(err, index.ErrDamaged) || errors.Is(err, index.ErrMisfit) {
		err = fmt.Errorf("%w; the log is whole: delete the index directory and start again", err)
	}
	e.fail(err)
	return err
}

// step runs f as a step of the broker, and returns the last record so far.
func (e *engine) step(f func()) (record.Number, error) {
	e.lockForStep()
	defer e.mu.Unlock()
	if e.working.Err() != nil {
		return 0, context.Cause(e.working)
	}
	if e.stopped {
		return 0, errStopped
	}
	if e.Follows() {
		return 0, ErrFollower
	}
	now := time.Now()
	e.broker.SetCongested(e.congested())
	effects, err := e.broker.Step(e.timeStep(now, f))
	if err != nil {
		return 0, e.failState(err)
	}
	last := e.state.Record()
	if confirms := e.staging.handOver(); len(effects) > 0 && e.gate.hold(waiting{last, effects, now, confirms}) {
		e.log.Hurry()
	}

	if next := e.broker.NextAlarm(); next != 0 && (e.alarm == 0 || next < e.alarm) {
		e.alarm = next
		notify.Signal(e.alarmMoved)
	}
	if e.broker.HasOffloaded() {
		notify.Signal(e.offloaded)
	}
	if len(e.broker.Wanted()) > 0 {
		notify.Signal(e.payloadsWanted)
	}
	e.notePages()
	return last, nil
}

// bulkStep is step for work that thousands of clients may bring at once. They queue among
// themselves, so a quick step waits for one of them and not for all.
func (e *engine) bulkStep(f func()) (record.Number, error) {
	e.bulk.Lock()
	defer e.bulk.Unlock()
	return e.step(f)
}

// isQuick reports whether commands are a few acks and small publishes.
func isQuick(commands []broker.Command) bool {
	const few, small = 4, 4 << 10
	return len(commands) <= few && !slices.ContainsFunc(commands, func(c broker.Command) bool {
		_, acks := c.Method.(*wire.BasicAck)
		return !acks && (c.Message == nil || len(c.Message.Payload) > small)
	})
}

// Do runs f in a step of the broker, or in as many as it asks for, and waits until its records are committed.
func (e *engine) Do(ctx context.Context, f func(*broker.Broker) error) error {
	var outcome error
	last, err := e.run(func() { outcome = f(e.broker) })
	if err != nil {
		return err
	}
	_, err = e.log.Commit(ctx, uint64(last))
	return errors.Join(err, outcome)
}

// Look calls f between two steps, and waits until what it saw is committed.
// Unlike Do, it also works on a follower.
func (e *engine) Look(ctx context.Context, f func(*broker.Broker)) error {
	if e.Follows() {
		return e.lookAsFollower(ctx, f)
	}
	return e.Do(ctx, func(b *broker.Broker) error { f(b); return nil })
}

// stop takes the last step of a clean run.
func (e *engine) stop() error {
	return e.Do(e.working, func(b *broker.Broker) error {
		b.Stop()
		e.stopped = true
		return nil
	})
}

// Connect implements amqp.Engine.
func (e *engine) Connect(client broker.Client) (c *broker.Connection, err error) {
	_, err = e.step(func() { c = e.broker.Connect(client) })
	return c, err
}

// Submit implements amqp.Engine. It waits while the disk is behind.
func (e *engine) Submit(ctx context.Context, c *broker.Connection, commands []broker.Command) (err error) {
	if e.Blocked() != "" {
		commands, err = e.waitOutBlockade(ctx, c, commands)
	}
	if err == nil {
		err = e.handle(ctx, c, commands)
	}
	return unlessDismissed(err)
}

// unlessDismissed drops an error that the connection is told of. It is to read on until the client answers.
func unlessDismissed(err error) error {
	if errors.Is(err, errStopped) || errors.Is(err, ErrDeposed) {
		return nil
	}
	return err
}

// handle takes as many steps as the broker wants for the commands.
func (e *engine) handle(ctx context.Context, c *broker.Connection, commands []broker.Command) error {
	for len(commands) > 0 {
		n, release, err := e.reserve(ctx, commands)
		if err != nil {
			return err
		}
		var outruns, heavy, lacksPages bool
		var busy <-chan struct{}
		step := e.bulkStep
		if isQuick(commands[:n]) {
			step = e.step
		}
		last, err := step(func() {
			heavy = e.charge(c, func() { commands = commands[n-len(e.broker.Handle(c, commands[:n])):] })
			outruns, busy, lacksPages = c.Outruns(), c.Busy(), c.LacksPages()
		})
		if release(); err == nil && heavy {
			err = e.waitForCheckpoint(ctx, index.BacklogHigh)
		}
		if err == nil && lacksPages && len(commands) > 0 {
			err = e.catchUpOnPages()
		}
		if err != nil {
			return err
		}
		if outruns {
			e.yield(ctx, last)
		}
		if busy != nil && len(commands) > 0 {
			if err := e.awaitTask(ctx, busy); err != nil {
				return err
			}
		}
	}
	return nil
}

// longestYield bounds what yielding costs a publisher on a slow disk.
const longestYield = 2 * time.Millisecond

// yield holds back a publisher's next batch until this one is committed. A consumer
// gets one prefetch of messages for every block or two, so a publisher that is
// free to make blocks large leaves it behind, however quick it is.
func (e *engine) yield(ctx context.Context, last record.Number) {
	ctx, cancel := context.WithTimeout(ctx, longestYield)
	defer cancel()
	// The next step meets any failure.
	_, _ = e.log.Commit(ctx, uint64(last))
}

// Credit implements amqp.Engine.
func (e *engine) Credit(c *broker.Connection, cost int) {
	// A broker that takes no more steps has nothing more to deliver.
	_, _ = e.bulkStep(func() { e.broker.Credit(c, cost) })
}

// Lose implements amqp.Engine.
func (e *engine) Lose(c *broker.Connection, text string) {
	// After a failure, the next run's recovery ends the connection.
	_, _ = e.bulkStep(func() { e.broker.Lose(c, text) })
}
