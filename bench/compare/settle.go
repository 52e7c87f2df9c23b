package compare

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/process"
	"github.com/spoormq/spoor/internal/notify"
)

const (
	// A broker is idle if it uses less than idleCPU in an idleWindow. A peer may never do so, and is
	// measured after idleLimit.
	idleWindow     = 100 * time.Millisecond
	idleCPU        = 10 * time.Millisecond
	idleLimit      = 2 * time.Second
	spoorIdleLimit = 30 * time.Second

	// Spoor archives until it has no more segments than this, with the open one.
	unarchivedSegments = 8
	paddingBytes       = 40 << 20
	paddingBody        = 256 << 10
	// archivePatience is how long a Spoor may take to archive its next segments.
	archivePatience = 5 * time.Minute
)

// awaitIdle waits until a broker has finished the work that earlier load has left it.
func awaitIdle(ctx context.Context, p *process.Broker) error {
	limit := idleLimit
	if p.IsSpoor() {
		limit = spoorIdleLimit
	}
	before, err := process.ReadCPU(p.PID())
	for began := time.Now(); err == nil && time.Since(began) < limit; {
		if err := notify.Sleep(ctx, idleWindow); err != nil {
			return err
		}
		var after process.CPUTimes
		if after, err = process.ReadCPU(p.PID()); after.Broker-before.Broker < idleCPU {
			break
		}
		before = after
	}
	return err
}

// archiveAll returns once all that a Spoor has logged so far is in its archive. Spoor leaves its latest segments
// unarchived, so this sends other messages after them.
func archiveAll(ctx context.Context, p *process.Broker) error {
	segments, err := p.Segments()
	if err != nil {
		return err
	}
	padding := bench.Workloads()[0]
	padding.Size, padding.Body, padding.Outstanding = paddingBody, bench.Random, 2
	padding.Messages, padding.Duration = paddingBytes/paddingBody, fillLimit
	for last := slices.Max(segments); err == nil && segments[0] <= last; segments, err = p.Segments() {
		if _, err := runChecked(ctx, bench.LaunchedTarget(p), padding); err != nil {
			return err
		}
		if err := awaitArchive(ctx, p); err != nil {
			return err
		}
	}
	return err
}

// awaitArchive waits until a Spoor has archived as much as it is going to.
func awaitArchive(ctx context.Context, p *process.Broker) error {
	for before, since := 0, time.Now(); time.Since(since) < archivePatience; {
		segments, err := p.Segments()
		if err != nil || len(segments) <= unarchivedSegments {
			return err
		}
		if len(segments) != before {
			before, since = len(segments), time.Now()
		}
		if err := notify.Sleep(ctx, idleWindow/2); err != nil {
			return err
		}
	}
	return fmt.Errorf("the broker has archived nothing for %v; check that its disk has room", archivePatience)
}
