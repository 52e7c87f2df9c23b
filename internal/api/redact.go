package api

import (
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

// An expression holds what was looked for in payloads, so only those who may read those see it.
const (
	reasonHidden = "hidden"
	whereHidden  = "where=(hidden)"
)

// seesExpressions reports whether the user may read the expression of record n. One of
// no virtual host, or of a deleted one, needs the right in all.
func (r *reach) seesExpressions(vhost string, n uint64) bool {
	began, ok := r.payloads[vhost]
	return ok && n >= began || r.Administrator && len(r.payloads) == len(r.vhosts)+len(r.others)
}

// redact returns an event without an expression that the user may not read.
func (r *reach) redact(e replay.Event) replay.Event {
	switch {
	case e.Type == replay.ReplayStart:
		e.Text = r.redactSelection(e.Text, e.VHost, e.Record)
	case e.Type == replay.Read && record.IsExpression(e.Text) && !r.seesExpressions(e.VHost, e.Record):
		e.Text, e.Reason = "", reasonHidden
	}
	return e
}

// redactSelection does the same for a replay's selection, in which the expression follows the other filters.
func (r *reach) redactSelection(selection, vhost string, n uint64) string {
	before, found := record.CutExpression(selection)
	if !found || r.seesExpressions(vhost, n) {
		return selection
	}
	return before + whereHidden
}

func (r *reach) redactAll(events []replay.Event) {
	for i := range events {
		events[i] = r.redact(events[i])
	}
}
