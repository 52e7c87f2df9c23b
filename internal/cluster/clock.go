package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/spoormq/spoor/internal/record"
)

const (
	pathClock = "/clock"
	// MaxClockOffset is how far a node's clock may be from the cluster's time before the node avoids leading.
	MaxClockOffset = 5 * time.Second
	// compareEvery is the pause between two clock comparisons, and the timeout of each.
	compareEvery = time.Second
)

// A ClockReport is a node's response to GET /clock.
type ClockReport struct {
	Time time.Time `json:"time"`
	// FarOff says that the node has found its own clock to be off by more than MaxClockOffset, and so would not lead.
	FarOff bool `json:"far_off,omitempty"`
	// legacy marks a node whose version does not compare clocks.
	legacy bool
}

// clocks compares this node's wall clock with the other nodes'.
//
// Each reading is stored with the time of this machine's monotonic clock. So a node that has died
// still counts, and a jump of this node's own clock shows at once, without a request.
type clocks struct {
	own string
	// skew is as in engine.Config.
	skew  func() time.Duration
	fetch func(ctx context.Context, address string) (ClockReport, error)

	// mu is taken under the engine's lock, so nothing may wait while holding it.
	mu       sync.Mutex
	voters   []string
	readings map[string]peerClock
	// lastEvent is the wall-clock time of the log's last record.
	lastEvent time.Time
}

type peerClock struct {
	ClockReport
	at time.Time
	// fresh says that the reading is from the latest comparison.
	fresh bool
}

func (c *clocks) wall(now time.Time) time.Time {
	if c.skew != nil {
		now = now.Add(c.skew())
	}
	return now.Round(0)
}

// compare reads the other members' clocks concurrently.
func (c *clocks) compare(interrupted context.Context, members *record.Members) {
	ctx, cancel := context.WithTimeout(interrupted, compareEvery)
	defer cancel()
	addresses := addressesOf(members.Nodes)
	found := make([]peerClock, len(addresses))
	var requests sync.WaitGroup
	for i, address := range addresses {
		if address != c.own {
			requests.Go(func() {
				began := time.Now()
				report, err := c.fetch(ctx, address)
				took := time.Since(began)
				// A process that was paused may read a response that is long out of date.
				found[i] = peerClock{report, began.Add(took / 2), err == nil && took <= compareEvery}
			})
		}
	}
	if requests.Wait(); interrupted.Err() != nil {
		return
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	readings := map[string]peerClock{}
	for i, address := range addresses {
		if earlier, known := c.readings[address]; found[i].fresh {
			readings[address] = found[i]
		} else if earlier.fresh = false; known {
			readings[address] = earlier
		}
	}
	c.voters, c.readings = addressesOf(members.Voters()), readings
}

func (c *clocks) setLastEvent(at time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastEvent = at
}

// A clockStatus says how one node's clock compares with its cluster's.
type clockStatus struct {
	peerClock
	offset time.Duration
}

func (s clockStatus) farOff() bool { return s.offset.Abs() > MaxClockOffset }

// problem is "" unless the clock is far off.
func (s clockStatus) problem() string {
	switch by := s.offset.Abs().Round(time.Second); {
	case !s.farOff():
		return ""
	case s.offset > 0:
		return fmt.Sprintf("its clock is %v ahead of the cluster's", by)
	default:
		return fmt.Sprintf("its clock is %v behind the cluster's", by)
	}
}

// statuses has an entry for this node, and for each other node whose clock has ever been read.
func (c *clocks) statuses() map[string]clockStatus {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	readings := map[string]time.Time{c.own: c.wall(now)}
	for address, r := range c.readings {
		readings[address] = r.Time.Add(now.Sub(r.at))
	}
	right, all := c.clusterTime(readings), map[string]clockStatus{}
	for address, t := range readings {
		all[address] = clockStatus{c.readings[address], t.Sub(right)}
	}
	return all
}

// clusterTime returns the time on which a majority of the voters agree. Without a majority it returns the earliest clock that
// is not before the log's last record, since a clock that is behind expires nothing. Failing that, it returns this node's.
func (c *clocks) clusterTime(readings map[string]time.Time) time.Time {
	var times []time.Time
	for _, address := range c.voters {
		if t, known := readings[address]; known {
			times = append(times, t)
		}
	}
	slices.SortFunc(times, time.Time.Compare)
	majority := len(c.voters)/2 + 1
	for i := 0; i+majority <= len(times); i++ {
		if times[i+majority-1].Sub(times[i]) <= MaxClockOffset {
			return times[i+majority/2]
		}
	}
	for _, t := range times {
		if c.lastEvent.Sub(t) <= MaxClockOffset {
			return t
		}
	}
	return readings[c.own]
}

// ownError is for engine.SetClockError, so that even a leader whose clock is far off keeps the cluster's time.
func (c *clocks) ownError() time.Duration {
	if own := c.statuses()[c.own]; own.farOff() {
		return own.offset
	}
	return 0
}

// knowsAll reports whether each voter's clock has been read at some time.
func (c *clocks) knowsAll(members *record.Members) bool {
	all := c.statuses()
	return !slices.ContainsFunc(members.Voters(), func(m record.Member) bool {
		_, known := all[m.Address]
		return !known
	})
}

// ClockOffset returns how far this node's clock is ahead of its cluster's.
func (c *Cluster) ClockOffset() time.Duration { return c.clocks.statuses()[c.config.Address].offset }

func (c *Cluster) handleClock(w http.ResponseWriter, _ *http.Request) {
	_ = json.NewEncoder(w).Encode(ClockReport{FarOff: c.clocks.ownError() != 0, Time: c.clocks.wall(time.Now())})
}

// fetchClock reads another node's clock. An older version responds with 404, and its Date header is used instead.
func (c *Cluster) fetchClock(ctx context.Context, address string) (report ClockReport, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+pathClock, nil)
	if err != nil {
		return report, err
	}
	response, err := c.client.Do(request)
	if err != nil {
		return report, err
	}
	defer response.Body.Close()
	// The connection is reused only if the whole body has been read.
	body, err := io.ReadAll(io.LimitReader(response.Body, maxSmallMessage))
	switch {
	case err != nil:
		return report, err
	case response.StatusCode == http.StatusOK:
		err = json.Unmarshal(body, &report)
		return report, err
	case response.StatusCode != http.StatusNotFound:
		return report, fmt.Errorf("%s responds with %s", address, response.Status)
	}
	date, err := http.ParseTime(response.Header.Get("Date"))
	return ClockReport{Time: date.Add(time.Second / 2), legacy: true}, err
}
