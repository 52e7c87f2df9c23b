// Package engine runs a broker: it gives the decisions of package broker a log,
// a clock and connections, and sees to it that nothing leaves before it is
// durable.
package engine

import (
	"cmp"
	"context"
	cryptorand "crypto/rand"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/spoormq/spoor/amqp"
	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/auth"
	"github.com/spoormq/spoor/internal/auth/clienttls"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
)

// The default and the highest limit on a message's body, in bytes.
const (
	DefaultMaxMessageSize = 16 << 20
	HighestMaxMessageSize = 128 << 20
)

// DefaultMaxConnections is the default limit on open connections, unless the memory limit has less than memoryPerConnection for each.
const (
	DefaultMaxConnections = 16384
	memoryPerConnection   = 128 << 10
)

// How long clients have to answer the connection.close of a clean stop, and of a deposed leader.
const (
	farewell        = 2 * time.Second
	deposedFarewell = 200 * time.Millisecond
)

// Config says how to run a node. Only DataDir must be given.
type Config struct {
	DataDir        string
	Version        string
	MaxMessageSize int
	// MaxConnections, if set, counts even if so many do not fit into Memory.
	MaxConnections int
	Logger         *slog.Logger
	Log            wal.Options
	// Memory is the budget, which outlasts a node. nil is no limit.
	Memory *memory.Budget
	// NoGuest leaves the user guest out of a new log.
	NoGuest bool
	// Progress is as in recovery.Options.
	Progress func(done, total uint64)
	// OnRecord is called for each record, under the broker's lock. The record
	// is valid only during the call.
	OnRecord func(record.Record)
	// OnStep is told of each time that the broker's lock was held, for whatever reason, while it still is.
	OnStep func(from time.Time, took time.Duration)
	// OnConfirm is told how long publishes waited for their confirms.
	OnConfirm func(latency time.Duration, publishes int)

	// ClockError, if set, says how far the wall clock is ahead of a cluster's, which then counts in its place.
	ClockError func() time.Duration

	// For a simulation: Manual starts no chores, and Skew is added to the wall clock.
	Manual bool
	// StepBudget, if set, is for Broker.SetStepBudget.
	StepBudget int
	Skew       func() time.Duration
}

func (c *Config) logger() *slog.Logger { return cmp.Or(c.Logger, slog.New(slog.DiscardHandler)) }

// Recovery returns the options for recovering the data directory.
func (c *Config) Recovery() recovery.Options {
	log := c.Log
	log.Memory = c.Memory
	return recovery.Options{Log: log, Memory: c.Memory, Progress: c.Progress, Logger: c.Logger}
}

// Node is a running broker: a single one, or a cluster's for one spell as its leader or as a follower.
type Node struct {
	*engine
	server *amqp.Server
	memory *memory.Budget
	// own is the log of a single node, which closes with it. A cluster's outlasts its nodes.
	own *wal.Writer

	// The log is the last thing to stop, so it has a context of its own.
	stopLog, stopChores context.CancelFunc
	writer, chores      sync.WaitGroup
	closeOnce           func() error
}

// Open recovers a data directory and starts the broker on it.
func Open(ctx context.Context, config Config) (*Node, error) {
	found, err := recovery.Open(ctx, datadir.At(config.DataDir), config.Recovery())
	if err != nil {
		return nil, err
	}
	var run broker.Beginning
	if report := found.Report; !report.Fresh && !report.CleanStop {
		run.Recovery = &record.Recovery{
			Last: found.State.Record(), TornBytes: uint64(report.TornBytes), TornFile: report.TornFile, Rebuilt: report.Rebuilt,
		}
		reportCrash(config.logger(), "recovered from a crash", found.State, report)
	}
	n := newNode(found.Log.Store, found.Log.Group, found.State, &config)
	n.own = found.Log
	return n.start(ctx, run, found.Log.Run, &config)
}

func newNode(store *wal.Store, log *wal.Group, state *index.State, config *Config) *Node {
	n := &Node{engine: newEngine(store, log, state, config), memory: config.Memory, stopLog: func() {}, stopChores: func() {}}
	n.server = amqp.NewServer(n.engine, config.AMQP())
	n.congested = n.server.Congested
	n.closeOnce = sync.OnceValue(n.close)
	if log == nil {
		n.trackMemory()
	}
	return n
}

// AMQP returns the options for serving clients.
func (c *Config) AMQP() amqp.Options {
	connections, fit := cmp.Or(c.MaxConnections, DefaultMaxConnections), c.MaxConnections == 0 && c.Memory.Limit() > 0
	if fit {
		connections = int(min(DefaultMaxConnections, c.Memory.Limit()/memoryPerConnection))
	}
	return amqp.Options{
		Version: c.Version, MaxMessageSize: cmp.Or(c.MaxMessageSize, DefaultMaxMessageSize),
		MaxConnections: connections, FitConnections: fit, Memory: c.Memory, Logger: c.logger(),
	}
}

// start begins a run of the broker. commit is as the Run of a wal.Writer.
func (n *Node) start(ctx context.Context, run broker.Beginning, commit func(context.Context, func(wal.Position)) error, config *Config) (_ *Node, err error) {
	var seed [32]byte
	_, _ = cryptorand.Read(seed[:])
	n.broker, run.Version = broker.New(n.state, &n.staging, seed), config.Version
	if config.StepBudget > 0 {
		n.broker.SetStepBudget(config.StepBudget)
	}
	n.broker.LimitMemory(n.memory)
	n.trackMemory()
	var logContext context.Context
	logContext, n.stopLog = context.WithCancel(context.Background())
	n.writer.Go(func() { n.fail(commit(logContext, n.gate.release)) })
	if !config.NoGuest {
		run.GuestPassword, err = auth.GuestHash()
	}
	if err == nil {
		run.Clock = n.clock.resume(time.Now(), n.state)
		n.reportClock(run.Clock)
		// Nothing is parked or returned before the broker knows all its queues.
		n.damage.mu.Lock()
		err = n.Do(ctx, func(b *broker.Broker) error {
			// Start may take many steps, which need the chores. None of those may take a step before
			// this one: the clock would not have been set, and the broker's time never goes back.
			if n.clock.started = true; !config.Manual {
				b.EnableOffloading()
				// With two for offloaded work, one long piece of it holds up no other.
				n.startChores(n.doOffloaded, n.doOffloaded, n.ringAlarms, n.supplyPayloads, n.watchDamage, n.takeCheckpoints, n.readPages, n.logLoginFailures)
			}
			b.Start(run)
			return nil
		})
		n.damage.mu.Unlock()
	}
	if err == nil {
		// Dead letters that the last run left on their way arrive before any client does.
		_, err = n.supplyOnce()
	}
	if err != nil {
		n.fail(err)
		return nil, n.Close()
	}
	return n, nil
}

func (n *Node) startChores(chores ...func(context.Context) error) {
	var ctx context.Context
	ctx, n.stopChores = context.WithCancel(n.working)
	for _, chore := range chores {
		n.chores.Go(func() {
			if err := chore(ctx); ctx.Err() == nil && !errors.Is(err, errStopped) {
				n.fail(err)
			}
		})
	}
}

// reportCrash tells the operator the state at the crash, before its consequences.
func reportCrash(logger *slog.Logger, what string, state *index.State, report recovery.Report) {
	var ready, unacked uint64
	queues := state.Queues()
	for _, q := range queues {
		ready += q.Counts().Ready
		unacked += q.Counts().Unacked
	}
	logger.Warn(what, "record", state.Record(), "record_time", state.ClockPeriods().Wall(state.Time()),
		"queues", len(queues), "ready", ready, "unacked", unacked, "replayed", report.Replayed, "digest", state.Digest())
}

// ServeAMQP serves AMQP clients from l until the node is closed. They speak TLS unless secure is nil.
func (n *Node) ServeAMQP(l net.Listener, secure *clienttls.Settings) { n.server.Serve(l, secure) }

// Failed is closed when the node can no longer keep its promises, as after a
// failed write. It has then stopped answering, and Close says why.
func (n *Node) Failed() <-chan struct{} { return n.working.Done() }

// Close stops the node: cleanly, unless it has failed.
func (n *Node) Close() error { return n.closeOnce() }

func (n *Node) close() error {
	if !n.Follows() {
		n.fail(n.flushLoginFailures())
		n.fail(n.stop())
	}
	n.dismissClients()
	n.stopChores()
	n.chores.Wait()
	if !n.Follows() {
		n.mu.Lock()
		n.broker.Close()
		n.mu.Unlock()
	}
	if n.working.Err() == nil {
		n.fail(n.checkpoint(true))
	}
	n.stopLog()
	n.writer.Wait()
	if n.own == nil {
		return errors.Join(context.Cause(n.working), n.state.Close())
	}
	if n.working.Err() == nil {
		n.fail(n.own.MarkCleanStop())
	}
	return errors.Join(context.Cause(n.working), n.state.Close(), n.own.Close())
}

// dismissClients gives connections time to answer their connection.close. After a
// failure they get none, but a deposed leader can still say why it drops them.
func (n *Node) dismissClients() {
	ctx, patience := n.working, farewell
	if errors.Is(context.Cause(ctx), ErrDeposed) {
		n.server.Dismiss(wire.Errorf(wire.ConnectionForced, "%v; what is not confirmed may be lost", ErrDeposed))
		ctx, patience = context.Background(), deposedFarewell
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	n.server.Close(ctx)
}

// Log returns the committed log.
func (n *Node) Log() *wal.Reader { return n.store.Reader() }

// Storage returns the log's files, for the work that keeps them.
func (n *Node) Storage() *wal.Store { return n.store }

// Logger returns where the node tells its operator what happens.
func (n *Node) Logger() *slog.Logger { return n.logger }
