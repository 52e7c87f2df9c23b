package compare

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// Scale measures a backlog on each contender, and then a crowd on the first, which is Spoor.
type Scale struct {
	Contenders []Contender
	// Messages is the first contender's backlog, and PeerMessages that of the others.
	Messages, PeerMessages int
	// Crowd is the number of queues and of idle connections; 0 skips that measurement.
	Crowd int
	// Duration is the length of each run that measures routing.
	Duration time.Duration
	// Progress is called before each measurement, with "backlog" or "crowd".
	Progress func(contender, measurement string, size int)
}

// ScaleResult is the outcome of a Scale. A measurement that failed has zero figures.
type ScaleResult struct {
	Backlogs []BacklogResult `json:"backlogs"`
	Crowd    CrowdResult     `json:"crowd"`
}

// Run continues after a failed measurement and returns all the failures. The result is nil if
// Spoor's backlog could not be measured, or if ctx ended during a backlog.
func (s *Scale) Run(ctx context.Context) (_ *ScaleResult, failures error) {
	var result ScaleResult
	for i, c := range s.Contenders {
		depth := s.PeerMessages
		if i == 0 {
			depth = s.Messages
		}
		s.Progress(c.Name, "backlog", depth)
		r, err := measureBacklog(ctx, c.Launcher, c.QueueType, depth)
		if failure := errors.Join(err, r.Verdict.Err()); failure != nil {
			failures = errors.Join(failures, fmt.Errorf("%s with %s messages: %w", c.Name, humanize.Comma(int64(depth)), failure))
		}
		if err != nil && i == 0 || ctx.Err() != nil {
			return nil, failures
		}
		if err != nil {
			r = BacklogResult{}
		}
		r.Contender = c.Name
		result.Backlogs = append(result.Backlogs, r)
	}
	if spoor := s.Contenders[0]; s.Crowd > 0 {
		s.Progress(spoor.Name, "crowd", s.Crowd)
		r, err := measureCrowd(ctx, spoor.Launcher, spoor.QueueType, s.Crowd, s.Duration)
		if failures = errors.Join(failures, err); err == nil {
			result.Crowd = r
		}
	}
	return &result, failures
}
