package report

import (
	"github.com/spoormq/spoor/bench/compare"
)

// Paths has a row for each path and size, and then a table of how late the delays and TTLs came.
func Paths(results []compare.PathResult) string {
	spoor, peers := results[0].Costs[0], results[0].Costs[1:]
	header := []string{"Broker CPU per message", "messages", spoor.Contender}
	if len(peers) > 0 {
		header = append(header, "peers' messages")
	}
	for _, peer := range peers {
		header = append(header, peer.Contender, spoor.Contender+"'s lead")
	}
	rows := [][]string{nil, header}
	late := [][]string{nil, {"Lateness", "", "messages", "due a second", "p50", "p99", "max"}}
	for _, r := range results {
		for i, run := range r.Costs[0].Runs {
			name := r.Path + ": " + r.Description
			if i > 0 {
				name = ""
			}
			rows = append(rows, append([]string{name, Count(run.Messages), duration(run.BrokerCPU)}, peerCosts(run, r.Costs[1:], i)...))
		}
		for _, cost := range r.Costs {
			for _, run := range cost.Runs {
				if run.DueRate > 0 {
					late = append(late, []string{
						r.Path, cost.Contender, Count(run.Messages), Count(run.DueRate), duration(run.Late.P50), duration(run.Late.P99), duration(run.Late.Max),
					})
				}
			}
		}
	}
	if len(late) > 2 {
		rows = append(rows, late...)
	}
	return table(append(rows, nil))
}

// peerCosts returns the peers' number of messages in their ith run, and then each one's cost and Spoor's lead.
func peerCosts(spoor compare.PathRun, peers []compare.PathCost, i int) []string {
	if len(peers) == 0 {
		return nil
	}
	cells := []string{"-"}
	for _, peer := range peers {
		var run compare.PathRun
		if i < len(peer.Runs) {
			run = peer.Runs[i]
			cells[0] = Count(run.Messages)
		}
		cells = append(cells, duration(run.BrokerCPU), ratio(run.BrokerCPU, spoor.BrokerCPU))
	}
	return cells
}
