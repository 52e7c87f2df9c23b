package cluster

import (
	"fmt"
	"strings"
)

// tornTailProblem explains a cluster that has a majority and no leader because a voter
// withholds its vote after a torn tail, and gives the remedy. In any other case it is "".
func tornTailProblem(own Report, reports []peerReport) string {
	var torn, away []string
	voters := 0
	for _, m := range own.Members {
		if !m.Voter {
			continue
		}
		voters++
		for _, a := range reports {
			switch {
			case a.address != m.Address:
			case a.err != nil || a.ID != m.ID:
				away = append(away, m.Address)
			case a.Leader != "":
				return ""
			case a.TornBlock != 0:
				torn = append(torn, m.Address)
			}
		}
	}
	if here := voters - len(away); len(away) == 0 || here <= voters/2 || here-len(torn) > voters/2 {
		return ""
	}
	return fmt.Sprintf("there is no leader, since %s cut a torn tail that may hold confirmed messages and withholds its vote; "+
		"start %s with its data or, if that is lost for good, use spoor cluster detach", strings.Join(torn, " and "), strings.Join(away, " and "))
}

// recordTornTail stores what a poll without a leader has found, for whyNoLeader, and logs each new finding.
func (c *Cluster) recordTornTail(m *member, own Report, reports []peerReport) {
	problem := tornTailProblem(own, reports)
	if before := m.tornTail.Swap(&problem); problem != "" && (before == nil || *before != problem) {
		c.logger.Error(problem)
	}
}

// whyNoLeader says why this node knows of no leader.
func (m *member) whyNoLeader() string {
	if problem := m.tornTail.Load(); problem != nil && *problem != "" {
		return *problem
	}
	return "this node cannot reach a majority of its cluster"
}
