package metrics

import "github.com/spoormq/spoor/internal/cluster"

// writeCluster contacts no other node, so that a node that hangs cannot delay a scrape.
func writeCluster(out samples, c *cluster.Cluster) {
	r := c.Report()
	out.gauge("spoor_cluster_info", "1, with the node's address and the id of its cluster.", 1, "address", c.Address(), "cluster_id", r.Log)
	for _, role := range []cluster.Role{cluster.Leader, cluster.Follower, cluster.Learner} {
		out.gauge("spoor_cluster_role", "1 for the role that the node has, and 0 for the others.", oneIf(r.Role == role), "role", string(role))
	}
	out.gauge("spoor_cluster_has_leader", "1 while the node knows of a leader.", oneIf(r.Leader != ""))
	out.gauge("spoor_cluster_term", "Raft's term.", float64(r.Term))
	out.counter("spoor_cluster_leader_changes_total", "Elections and handovers that the node has seen since it first knew a leader.", c.LeaderChanges())
	out.gauge("spoor_cluster_clock_offset_seconds", "How far the node's clock is ahead of the cluster's.", c.ClockOffset().Seconds())
	var voters float64
	for _, m := range r.Members {
		voters += oneIf(m.Voter)
	}
	out.gauge("spoor_cluster_voters", "Nodes that count towards a majority.", voters)
	out.gauge("spoor_cluster_members", "Voters, learners, and nodes that have been invited.", float64(len(r.Members)))
	if r.Role != cluster.Leader {
		return
	}
	lags := c.Lags()
	for _, m := range r.Members {
		if m.Address == c.Address() {
			continue
		}
		lag, up := lags[m.Address]
		out.gauge("spoor_cluster_peer_up", "1 while the leader sends this node blocks as they come.", oneIf(up), "peer", m.Address)
		if up {
			out.gauge("spoor_cluster_peer_lag_records", "Committed records that this node has yet to sync.", float64(lag), "peer", m.Address)
		}
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
