package replay

import (
	"github.com/spoormq/spoor/internal/record"
)

// readJob emits the events of a record that lists messages for a replay or an
// erasure, and reports whether r is one.
func (l *listing) readJob(r record.Record) bool {
	switch r := r.(type) {
	case *record.ReplaySelect:
		e := l.subject(r.Job).event(ReplaySelect)
		e.Count = new(uint64(len(r.Items)))
		l.emit(&e, nil)
	case *record.ReplayPass:
		e := l.subject(r.Job).event(choose(r.Skipped == 0, ReplaySend, ReplaySkip))
		e.Reason = r.Skipped.String()
		for _, it := range r.Items {
			l.emitAbout(&e, it.Message)
		}
	case *record.EraseSelect:
		e := l.subject(r.Erasure).event(Erase)
		if r.Overlays || r.Searches {
			e.Type, e.Count = choose(r.Overlays, EraseOverlays, EraseSearches), new(uint64(len(r.Records)))
			l.emit(&e, nil)
			break
		}
		for _, n := range r.Records {
			l.emitAbout(&e, n)
		}
	default:
		return false
	}
	return true
}

// emitAbout emits e for message n, in the virtual host that it was published in.
func (l *listing) emitAbout(e *Event, n record.Number) {
	if l.filter.wants(e.Type) && l.concerns(n) {
		m := l.origin(n)
		e.VHost = l.vhostOf(m)
		l.emit(e, m)
	}
}

func targetName(t record.ReplayTarget) string {
	return map[record.ReplayTarget]string{
		record.ToQueue: "queue", record.ToOriginalExchange: "exchange", record.BackToSource: "source", record.ToBroker: "broker",
	}[t]
}
