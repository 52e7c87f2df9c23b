// Package crash cuts the power under a loaded broker, and checks what the broker kept.
//
// [Run] makes the cuts, on a filesystem in an image file (disk.go). Its clients (load.go, worker.go)
// record what they request and receive in a history, from which the [Verdict] is computed (verdict.go). A
// [Ledger] gives the same verdict to tests that bring their own clients and faults.
//
// It is not a promised API.
package crash

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/spoormq/spoor/bench/process"
	"github.com/spoormq/spoor/internal/notify"
)

const (
	maxCuts    = 10_000
	maxCutLoad = time.Minute
	// One restart in recutEvery is interrupted by a further cut, before the restart that is checked.
	recutEvery = 4
)

// Plan says which power cuts to make.
type Plan struct {
	Broker     string // its name in the results
	Launcher   *process.Launcher
	Filesystem string // ext4 or xfs
	Cuts       int
	// Load is the longest time from a load's first confirm to its cut.
	Load time.Duration
	// QueueTypes each get queues and clients of their own, and share the cuts.
	QueueTypes []string
}

// Validate reports a plan that cannot be carried out.
func (p Plan) Validate() error {
	switch {
	case p.Filesystem != "ext4" && p.Filesystem != "xfs":
		return fmt.Errorf("the power cannot be cut on %q; use ext4 or xfs", p.Filesystem)
	case p.Cuts < 1 || p.Cuts > maxCuts:
		return fmt.Errorf("%d cuts is out of range; use 1 to %d", p.Cuts, maxCuts)
	case p.Load <= 0 || p.Load > maxCutLoad:
		return fmt.Errorf("a load of %v is out of range; use more than 0, up to %v", p.Load, maxCutLoad)
	case len(p.QueueTypes) == 0:
		return errors.New("there is no queue type to load")
	}
	return nil
}

// Result is what power cuts did to one type of queue.
type Result struct {
	Broker     string `json:"broker"`
	Filesystem string `json:"filesystem"`
	QueueType  string `json:"queue_type"`
	Cuts       int    `json:"cuts"`
	// RecoveryCuts counts further cuts, made while the broker was starting after a cut.
	RecoveryCuts int `json:"recovery_cuts"`
	// FailedCuts is how many of the Cuts showed a fault.
	FailedCuts int `json:"failed_cuts"`
	// Confirmed counts the messages that were confirmed or committed, once for each queue. Owed is how
	// many of them no client had acked or rejected before the cut.
	Confirmed int     `json:"confirmed"`
	Owed      int     `json:"owed"`
	Verdict   Verdict `json:"verdict"`
}

// Run launches a broker on its own filesystem, in an image under the launcher's Dir. For each cut it loads
// the broker, cuts the power, restarts the broker, drains its queues and checks their contents. It needs
// Linux and root, and a plan that passes Validate.
//
// After each cut it calls progress with the results so far, one for each queue type. If the broker did not
// start again, startErr says why, and the run continues on a new image.
func Run(ctx context.Context, plan Plan, progress func(results []Result, startErr error)) ([]Result, error) {
	r := &runner{Plan: plan, progress: progress, bodies: newStampers()}
	for _, queueType := range plan.QueueTypes {
		r.results = append(r.results, Result{Broker: plan.Broker, Filesystem: plan.Filesystem, QueueType: queueType})
	}
	for r.done < plan.Cuts {
		if err := r.useImage(ctx); err != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
	}
	return r.results, nil
}

type runner struct {
	Plan
	progress func([]Result, error)
	bodies   stampers
	results  []Result
	done     int

	disk   *disk
	broker *process.Broker
}

// useImage makes cuts on a new image, for as long as it has room and the broker starts.
func (r *runner) useImage(ctx context.Context) (err error) {
	dir, err := os.MkdirTemp(r.Launcher.Dir, "spoor-crash-")
	if err != nil {
		return err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	r.disk, r.broker = diskIn(dir, r.Filesystem), r.Launcher.Prepare(dir)
	r.broker.DataDir = filepath.Join(r.disk.root, "data")
	defer func() {
		r.broker.Kill()
		if stuck := r.disk.unmount(); stuck != nil {
			err = errors.Join(err, fmt.Errorf("%w; unmount it and remove %s by hand", stuck, dir))
		} else {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}()
	if err := r.disk.create(); err != nil {
		return err
	}
	if err := r.broker.Serve(ctx); err != nil {
		return err
	}
	// In real use, the files that a broker writes on its first start would have reached the disk long
	// before a cut.
	if err := r.disk.sync(); err != nil {
		return err
	}
	for usable := true; usable && r.done < r.Cuts; r.done++ {
		if usable, err = r.runCut(ctx); err != nil {
			return fmt.Errorf("cut %d on %s: %w", r.done+1, r.Filesystem, err)
		}
	}
	return nil
}

// runCut makes one cut. It starts and ends with a running broker whose queues are empty.
func (r *runner) runCut(ctx context.Context) (usable bool, err error) {
	var loads []*load
	for _, queueType := range r.QueueTypes {
		loads = append(loads, newLoad(r.bodies, queueType, r.done))
	}
	if err := loadUntilCut(ctx, r.broker.URL(), loads, rand.N(r.Load), r.cutPower); err != nil {
		return false, err
	}
	if r.done%recutEvery == recutEvery-1 {
		if err := r.cutRecovery(ctx); err != nil {
			return false, err
		}
	}
	startErr := r.broker.Serve(ctx)
	if startErr != nil && !r.broker.HasExited() {
		return false, startErr
	}
	for i, l := range loads {
		verdict := Verdict{Unstartable: 1}
		if startErr == nil {
			if err := l.drain(ctx, r.broker.URL()); err != nil {
				return false, err
			}
			verdict = l.history.verdict()
		}
		r.results[i].add(&l.history, verdict)
	}
	if ctx.Err() != nil {
		return false, context.Cause(ctx)
	}
	r.progress(r.results, startErr)
	hasRoom, err := r.disk.hasRoom()
	return hasRoom && startErr == nil, err
}

// cutPower kills the broker first, because a broker that loses power never sees a write fail. It waits for
// the process only after the cut, so that the cut can interrupt a sync.
func (r *runner) cutPower() error {
	r.broker.SendKill()
	if err := r.disk.cut(); err != nil {
		return err
	}
	r.broker.Kill()
	return r.disk.remount()
}

func (r *runner) cutRecovery(ctx context.Context) error {
	if err := r.broker.Start(); err != nil {
		return err
	}
	if err := notify.Sleep(ctx, rand.N(r.broker.StartTime)); err != nil {
		return err
	}
	for i := range r.results {
		r.results[i].RecoveryCuts++
	}
	return r.cutPower()
}

func (r *Result) add(h *history, v Verdict) {
	confirmed, owed := h.countConfirmed()
	r.Cuts++
	r.Confirmed += confirmed
	r.Owed += owed
	if v != (Verdict{}) {
		r.FailedCuts++
	}
	r.Verdict.add(v)
}
