package report

import (
	"fmt"

	"github.com/spoormq/spoor/bench/crash"
)

// Crashes has a column for each result.
func Crashes(results []crash.Result) string {
	if results == nil {
		return ""
	}
	rows := [][]string{row("", results, func(r crash.Result) string { return r.Broker + " " + r.QueueType + ", " + r.Filesystem })}
	for _, line := range []struct {
		name  string
		count func(crash.Result) int
	}{
		{"cuts under load", func(r crash.Result) int { return r.Cuts }},
		{"  with a fault", func(r crash.Result) int { return r.FailedCuts }},
		{"cuts during recovery", func(r crash.Result) int { return r.RecoveryCuts }},
		{"failures to start", func(r crash.Result) int { return r.Verdict.Unstartable }},
		{"confirmed", func(r crash.Result) int { return r.Confirmed }},
		{"  still owed at a cut", func(r crash.Result) int { return r.Owed }},
		{"  lost", func(r crash.Result) int { return r.Verdict.Lost }},
		{"altered", func(r crash.Result) int { return r.Verdict.Altered }},
		{"doubled", func(r crash.Result) int { return r.Verdict.Doubled }},
		{"stray", func(r crash.Result) int { return r.Verdict.Stray }},
		{"reordered", func(r crash.Result) int { return r.Verdict.Reordered }},
		{"delivered, then forgotten", func(r crash.Result) int { return r.Verdict.Forgotten }},
		{"not flagged redelivered", func(r crash.Result) int { return r.Verdict.Unflagged }},
		{"split", func(r crash.Result) int { return r.Verdict.Split }},
		{"reappeared", func(r crash.Result) int { return r.Verdict.Reappeared }},
	} {
		rows = append(rows, row(line.name, results, func(r crash.Result) string { return Count(line.count(r)) }))
	}
	return table(rows)
}

// CrashProgress shows the results so far of a run of the given number of cuts.
func CrashProgress(results []crash.Result, cuts int, startErr error) string {
	text := fmt.Sprintf("%s on %s, cut %d of %d", results[0].Broker, results[0].Filesystem, results[0].Cuts, cuts)
	for _, r := range results {
		text += fmt.Sprintf("; %s: %s owed, %d failed", r.QueueType, Count(r.Owed), r.FailedCuts)
	}
	if startErr != nil {
		text += "\n" + startErr.Error()
	}
	return text + "\n"
}
