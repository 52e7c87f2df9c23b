package report

import (
	"fmt"
	"strings"

	"github.com/spoormq/spoor/bench/compare"
)

// Queries has a row for each query and size of history: first on a stopped broker, and then on a running one.
func Queries(results []compare.QueriesResult) string {
	stopped := [][]string{nil, {"On a stopped broker", "messages", "time", "CPU", "cores used"}}
	running := [][]string{nil, {"Live load during", "messages", "p99 to confirm", "against none", "p99 to delivery", "against none"}}
	for _, r := range results {
		running = append(running, []string{"no query", Count(r.Messages), duration(r.Alone.ToConfirmP99), "", duration(r.Alone.ToDeliveryP99), ""})
	}
	for i := range results[0].Queries {
		for _, r := range results {
			q := r.Queries[i]
			name := commandLine(q.Arguments)
			stopped = append(stopped, []string{name, Count(r.Messages), duration(q.Elapsed), duration(q.CPU), fmt.Sprintf("%.1f", q.CPU.Seconds()/q.Elapsed.Seconds())})
			running = append(running, []string{
				name, Count(r.Messages), duration(q.During.ToConfirmP99), ratio(q.During.ToConfirmP99, r.Alone.ToConfirmP99),
				duration(q.During.ToDeliveryP99), ratio(q.During.ToDeliveryP99, r.Alone.ToDeliveryP99),
			})
		}
	}
	text := table(append(stopped, nil))
	if runs := results[0].Alone.Runs; len(runs) > 0 {
		text += fmt.Sprintf("%s\nMedians of %d.\n", describe(runs[0].Workload), len(runs)) + table(append(running, nil))
	}
	return text
}

func commandLine(arguments []string) string {
	line := "log"
	for _, word := range arguments {
		if strings.Contains(word, " ") {
			word = "'" + word + "'"
		}
		line += " " + word
	}
	return line
}
