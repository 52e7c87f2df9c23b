package compare

import (
	"context"
	"errors"
	"math"
	"os"
	"sync"
	"time"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/process"
)

// Sample is one interval of a long run: its rate, and the state at its end.
type Sample struct {
	At          time.Duration `json:"at_ns"`
	Rate        float64       `json:"deliveries_per_second"`
	Undelivered int           `json:"undelivered"`

	Memory          uint64 `json:"resident_bytes"`
	GeneratorMemory uint64 `json:"generator_resident_bytes"`
	Stored          uint64 `json:"stored_bytes"`

	// How many records the last checkpoint, and the history look-ups, are behind the log.
	CheckpointLag int `json:"checkpoint_lag_records"`
	LookupLag     int `json:"lookup_lag_records"`
	// History is the age of the oldest record that retention has kept.
	History    time.Duration `json:"history_ns"`
	Unarchived int           `json:"unarchived_segments"`
	Blocked    bool          `json:"publishers_blocked"`
}

// Endure launches a Spoor and runs w until its Duration is over, however many messages that
// makes. It passes on a Sample after each interval; an error from report ends the run.
func Endure(ctx context.Context, launcher *process.Launcher, w bench.Workload, interval time.Duration, report func(Sample) error) (_ bench.Result, err error) {
	w.Messages = bench.MaxMessages
	p, err := launcher.Launch(ctx)
	if err != nil {
		return bench.Result{}, err
	}
	defer func() { err = errors.Join(err, p.Discard()) }()

	ctx, l := bench.NewLoad(ctx, bench.LaunchedTarget(p), w)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() { l.Fail(watch(ctx, l, p, interval, report)) })
	return l.Run(ctx)
}

// watch reports a Sample after each interval, until ctx ends with the load.
func watch(ctx context.Context, l *bench.Load, p *process.Broker, interval time.Duration, report func(Sample) error) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	began := time.Now()
	var last time.Duration
	var counted int64
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
		at, delivered := time.Since(began), l.Delivered()
		s := Sample{At: at, Rate: float64(delivered-counted) / (at - last).Seconds(), Undelivered: l.Undelivered()}
		last, counted = at, delivered
		if err := s.measure(ctx, p); err != nil {
			return err
		}
		if err := report(s); err != nil {
			return err
		}
	}
}

func (s *Sample) measure(ctx context.Context, p *process.Broker) (err error) {
	m, err := p.Scrape(ctx)
	if err != nil {
		return err
	}
	s.Stored, s.CheckpointLag, s.LookupLag = uint64(m.Stored), int(m.CheckpointLag), int(m.LookupLag)
	s.Unarchived, s.Blocked = int(m.Unarchived), m.Blocked > 0
	if !math.IsNaN(m.History) {
		s.History = time.Duration(m.History * float64(time.Second))
	}
	s.GeneratorMemory, _ = process.Memory(os.Getpid())
	s.Memory, _, err = process.TreeMemory(p.PID())
	return err
}
