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
	// MaxClockOffset is how far a node's clock may be from its cluster's, for it to lead.
	MaxClockOffset = 5 * time.Second
	// compareEvery is the pause between two comparisons, and how long a node has to answer.
	compareEvery = time.Second
)

// A ClockReport is what a node says of its clock.
type ClockReport struct {
	Time time.Time `json:"time"`
	// FarOff says that it has found its clock to be, and so would not lead.
	FarOff bool `json:"far_off,omitempty"`
	// unaware marks a version that does not compare clocks.
	unaware bool
}

// clocks compares this node's wall clock with the others'.
//
// Each reading is kept with the time of this machine's monotonic clock. So a node that has
// died still counts, and a jump of this node's own clock shows at once, without asking anyone.
type clocks struct {
	own string
	// skew is as in node.Config.
	skew func() time.Duration
	ask  func(ctx context.Context, address string) (ClockReport, error)

	// mu is taken under the broker's lock, so nothing waits under it.
	mu       sync.Mutex
	voters   []string
	readings map[string]peerClock
	// lastEvent is the wall-clock time of the log's last record.
	lastEvent time.Time
}

type peerClock struct {
	ClockReport
	at time.Time
	// answers says that the reading is from the latest comparison.
	answers bool
}

// compareClocksBy sets how other nodes' clocks are read, and has this node's broker go by them if its own is far off.
func (c *Cluster) compareClocksBy(ask func(context.Context, string) (ClockReport, error)) {
	c.clocks = &clocks{own: c.config.Address, skew: c.engine.Config().Skew, ask: ask}
	c.engine.SetClockError(c.clocks.ownError)
}

func (c *clocks) wall(now time.Time) time.Time {
	if c.skew != nil {
		now = now.Add(c.skew())
	}
	return now.Round(0)
}

// compare reads the other members' clocks, all at once.
func (c *clocks) compare(interrupted context.Context, members *record.Members) {
	ctx, cancel := context.WithTimeout(interrupted, compareEvery)
	defer cancel()
	addresses := addressesOf(members.Nodes)
	found := make([]peerClock, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		if address != c.own {
			asking.Go(func() {
				asked := time.Now()
				report, err := c.ask(ctx, address)
				took := time.Since(asked)
				// A process that was paused may find an answer that is long out of date.
				found[i] = peerClock{report, asked.Add(took / 2), err == nil && took <= compareEvery}
			})
		}
	}
	if asking.Wait(); interrupted.Err() != nil {
		return
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	readings := map[string]peerClock{}
	for i, address := range addresses {
		if earlier, known := c.readings[address]; found[i].answers {
			readings[address] = found[i]
		} else if earlier.answers = false; known {
			readings[address] = earlier
		}
	}
	c.voters, c.readings = addressesOf(members.Voters()), readings
}

func (c *clocks) noteLastEvent(at time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastEvent = at
}

// A clockStanding says how one node's clock compares with its cluster's.
type clockStanding struct {
	peerClock
	offset time.Duration
}

func (s clockStanding) farOff() bool { return s.offset.Abs() > MaxClockOffset }

// problem is "" unless the clock is far off.
func (s clockStanding) problem() string {
	switch by := s.offset.Abs().Round(time.Second); {
	case !s.farOff():
		return ""
	case s.offset > 0:
		return fmt.Sprintf("its clock is %v ahead of the cluster's", by)
	default:
		return fmt.Sprintf("its clock is %v behind the cluster's", by)
	}
}

// standings has this node, and each other whose clock it has ever read.
func (c *clocks) standings() map[string]clockStanding {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	shown := map[string]time.Time{c.own: c.wall(now)}
	for address, r := range c.readings {
		shown[address] = r.Time.Add(now.Sub(r.at))
	}
	right, all := c.clusterTime(shown), map[string]clockStanding{}
	for address, t := range shown {
		all[address] = clockStanding{c.readings[address], t.Sub(right)}
	}
	return all
}

// clusterTime returns the time on which a majority of the voters agree. Without one it is the earliest that
// is not before the log's end, since a clock that is behind expires nothing. Failing that it is this node's.
func (c *clocks) clusterTime(shown map[string]time.Time) time.Time {
	var times []time.Time
	for _, address := range c.voters {
		if t, known := shown[address]; known {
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
	return shown[c.own]
}

// ownError is the ClockError of node.Config. So even a leader whose clock is far off keeps the cluster's time.
func (c *clocks) ownError() time.Duration {
	if own := c.standings()[c.own]; own.farOff() {
		return own.offset
	}
	return 0
}

// knowsAll reports whether each voter's clock has been read at some time.
func (c *clocks) knowsAll(members *record.Members) bool {
	all := c.standings()
	return !slices.ContainsFunc(members.Voters(), func(m record.Member) bool {
		_, known := all[m.Address]
		return !known
	})
}

// ClockOffset returns how far this node's clock is ahead of its cluster's.
func (c *Cluster) ClockOffset() time.Duration { return c.clocks.standings()[c.config.Address].offset }

func (c *Cluster) answerClock(w http.ResponseWriter, _ *http.Request) {
	_ = json.NewEncoder(w).Encode(ClockReport{FarOff: c.clocks.ownError() != 0, Time: c.clocks.wall(time.Now())})
}

// askClock goes by the Date of the refusal from a version that does not know the question.
func (c *Cluster) askClock(ctx context.Context, address string) (report ClockReport, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+pathClock, nil)
	if err != nil {
		return report, err
	}
	response, err := c.client.Do(request)
	if err != nil {
		return report, err
	}
	defer response.Body.Close()
	// A connection is used again only if all has been read.
	body, err := io.ReadAll(io.LimitReader(response.Body, maxNote))
	switch {
	case err != nil:
		return report, err
	case response.StatusCode == http.StatusOK:
		err = json.Unmarshal(body, &report)
		return report, err
	case response.StatusCode != http.StatusNotFound:
		return report, fmt.Errorf("%s answers %s", address, response.Status)
	}
	date, err := http.ParseTime(response.Header.Get("Date"))
	return ClockReport{Time: date.Add(time.Second / 2), unaware: true}, err
}
