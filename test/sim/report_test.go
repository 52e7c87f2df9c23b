package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// crashes is the total that a soak is measured by.
const crashes = "crashes"

// A report is what a run has done.
type report struct {
	verbose bool
	totals  map[string]int
	// lines are formatted only if someone reads them, so their values must not change.
	lines []line
	// digests has the state's digest at the end of each lifetime, in lockstep mode.
	digests []string
	err     error
}

type line struct {
	format string
	args   []any
}

func (r *report) trace(format string, args ...any) { r.lines = append(r.lines, line{format, args}) }

func (r *report) event(what string) {
	r.totals[what]++
	r.trace("== %s", what)
}

// tail returns the last n lines of the trace.
func (r *report) tail(n int) string {
	var out strings.Builder
	for _, l := range r.lines[max(0, len(r.lines)-n):] {
		fmt.Fprintf(&out, l.format+"\n", l.args...)
	}
	return out.String()
}

func (r *report) whole() string { return r.tail(len(r.lines)) }

func describe(totals map[string]int) string {
	var out strings.Builder
	for _, what := range slices.Sorted(maps.Keys(totals)) {
		fmt.Fprintf(&out, "%10d  %s\n", totals[what], what)
	}
	return out.String()
}
