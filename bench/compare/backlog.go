package compare

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/process"
	"github.com/spoormq/spoor/internal/notify"
)

// MaxBacklog is the most messages that a Scale may queue.
const MaxBacklog = 10_000_000

const (
	fillLimit = time.Hour
	// A broker may go silent for as long as it takes to read its whole backlog.
	backlogPatience = 2 * time.Minute
	// idleDelay passes before a broker counts as idle.
	idleDelay = time.Second
	// eventsPerMessage are a publish, a confirm, a delivery and an ack.
	eventsPerMessage = 4
)

// BacklogResult is what a deep queue costs a broker. Memory is resident bytes, with
// the broker's child processes.
type BacklogResult struct {
	Contender string        `json:"contender"`
	Messages  int           `json:"messages"`
	Verdict   bench.Verdict `json:"verdict"`

	// Ready runs from the first start, on no data, to the first login.
	Ready time.Duration `json:"ready_ns"`

	EmptyMemory  uint64 `json:"empty_bytes"`  // idle, a second after the first login
	QueuedMemory uint64 `json:"queued_bytes"` // after the last confirm
	PeakMemory   uint64 `json:"peak_bytes"`   // while filling, recovering or draining

	FillRate float64 `json:"fill_per_second"`
	// Restart runs from the kill to the first delivery.
	Restart   time.Duration `json:"restart_ns"`
	DrainRate float64       `json:"drain_per_second"`

	// Rebuild runs from a Spoor's start without its index to the first login.
	Rebuild     time.Duration `json:"rebuild_ns,omitzero"`
	RebuildRate float64       `json:"rebuild_events_per_second,omitzero"`
}

// measureBacklog launches a broker and fills one queue with the headline workload's messages.
// Right after the last confirm it kills the broker with SIGKILL, starts it again, and
// consumes them all. A Spoor then has to rebuild its index from all that history.
func measureBacklog(ctx context.Context, launcher *process.Launcher, queueType string, messages int) (r BacklogResult, err error) {
	p, err := launcher.Launch(ctx)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, p.Discard()) }()

	w := bench.Workloads()[0]
	w.QueueType, w.Messages, w.Duration = queueType, messages, fillLimit
	target := bench.LaunchedTarget(p)
	target.Patience = backlogPatience
	loadCtx, l := bench.NewLoad(ctx, target, w)

	var killed time.Time
	if err = r.fill(loadCtx, p, l); err == nil {
		killed = time.Now()
		err = r.restartAndDrain(loadCtx, p, l)
	}
	if err != nil {
		l.Topology.Abandon()
	}
	if r.Verdict, err = l.Finish(loadCtx, err); err != nil {
		return r, err
	}
	if deliveries, first, last := l.Consumed(); deliveries > 0 {
		r.Restart = first.Sub(killed)
		r.DrainRate = float64(deliveries-1) / max(last.Sub(first), 1).Seconds()
	}
	if launcher.Spoor && r.Verdict.Err() == nil {
		err = r.rebuild(ctx, p)
	}
	return r, err
}

// rebuild times a start without the index. It deletes the snapshots too, since they would let the broker
// skip most of the log.
func (r *BacklogResult) rebuild(ctx context.Context, p *process.Broker) error {
	p.Kill()
	for _, dir := range []string{"index", "log/snapshots"} {
		if err := os.RemoveAll(filepath.Join(p.DataDir, dir)); err != nil {
			return err
		}
	}
	if err := p.Serve(ctx); err != nil {
		return fmt.Errorf("rebuilding the index, which needs a disk with room for the whole history: %w", err)
	}
	r.Rebuild = p.StartTime
	r.RebuildRate = float64(eventsPerMessage*r.Messages) / r.Rebuild.Seconds()
	return nil
}

func (r *BacklogResult) fill(ctx context.Context, p *process.Broker, l *bench.Load) (err error) {
	r.Ready = p.StartTime
	if r.EmptyMemory, err = idleMemory(ctx, p); err != nil {
		return err
	}
	var elapsed time.Duration
	if r.Messages, elapsed, err = l.Fill(ctx); err != nil {
		return err
	}
	if r.Messages < l.Messages {
		return fmt.Errorf("the broker confirmed only %d of %d messages", r.Messages, l.Messages)
	}
	r.FillRate = float64(r.Messages) / elapsed.Seconds()
	r.QueuedMemory, r.PeakMemory, err = process.TreeMemory(p.PID())
	return err
}

func (r *BacklogResult) restartAndDrain(ctx context.Context, p *process.Broker, l *bench.Load) error {
	p.Kill()
	if err := p.Start(); err != nil {
		return err
	}
	if err := p.Retry(ctx, l.ConnectConsumers); err != nil {
		return err
	}
	if err := l.Drain(ctx); err != nil {
		return err
	}
	_, peak, err := process.TreeMemory(p.PID())
	r.PeakMemory = max(r.PeakMemory, peak)
	return err
}

func idleMemory(ctx context.Context, p *process.Broker) (uint64, error) {
	if err := notify.Sleep(ctx, idleDelay); err != nil {
		return 0, err
	}
	resident, _, err := process.TreeMemory(p.PID())
	return resident, err
}
