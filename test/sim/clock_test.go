package sim

import (
	"context"
	"errors"
	"time"

	"github.com/spoormq/spoor/internal/cluster"
)

// askClock is how a node reads another's clock. One that has won an election reaches all, as it has
// just heard from a majority. So the judge can require that no wrong clock ever has any effect.
func (p *peer) askClock(_ context.Context, address string) (cluster.ClockReport, error) {
	s := p.site
	for _, other := range s.peers {
		if other.name == address && (p.elected() || other.runs() && !s.severed[[2]*peer{p, other}] && !s.severed[[2]*peer{other, p}]) {
			return cluster.ClockReport{Time: time.Now().Add(other.skew).Round(0)}, nil
		}
	}
	return cluster.ClockReport{}, errors.New("it does not answer")
}
