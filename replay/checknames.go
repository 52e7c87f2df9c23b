package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// LimitNames makes [Filter.CheckNames] consider only the events for which visible is true, so that its error reveals nothing about
// the others. It removes no event from the result.
func (f *Filter) LimitNames(visible func(Event) bool) { f.visible = visible }

func (f *Filter) isVisible(e *Event) bool { return f.visible == nil || f.visible(*e) }

// A nameCheck is a name in a filter, with a filter for the events that prove that the name has existed.
type nameCheck struct {
	label  string
	filter Filter
}

func (f *Filter) nameChecks() (all []nameCheck) {
	add := func(kind, name string, filter Filter) {
		if name == "" {
			return
		}
		label := fmt.Sprintf("%s %q", kind, name)
		if filter.VHost != "" && kind != "vhost" {
			label += fmt.Sprintf(" in vhost %q", filter.VHost)
		}
		all = append(all, nameCheck{label, filter})
	}
	add("vhost", f.VHost, Filter{VHost: f.VHost})
	add("queue", f.Queue, Filter{VHost: f.VHost, Queue: f.Queue})
	add("queue", f.Source, Filter{VHost: f.VHost, Queue: f.Source})
	if f.Exchange != DefaultExchange {
		add("exchange", f.Exchange, Filter{VHost: f.VHost, Exchange: f.Exchange})
	}
	add("user", f.User, Filter{User: f.User})
	add("consumer", f.Consumer, Filter{VHost: f.VHost, Consumer: f.Consumer})
	return all
}

// CheckNames returns an error that matches [ErrNotFound] if f names something of which the log has no record.
// It reads the log only for names that a running broker does not have now, and only until it has found them all.
func (h *History) CheckNames(ctx context.Context, f Filter) error {
	missing := f.nameChecks()
	l, err := h.newListing(ctx, Filter{}, nil)
	if err != nil {
		return err
	}
	// see returns errStopScan once all names are found.
	see := func(r record.Record) error {
		// A record that moves messages shows no name that an earlier definition has not.
		if refs := record.RefsOf(r); refs.Route != nil || len(refs.Items)+len(refs.Messages) > 0 {
			return nil
		}
		e := l.describe(r)
		if e.Record = uint64(l.number); f.isVisible(&e) {
			missing = slices.DeleteFunc(missing, func(name nameCheck) bool { return name.filter.matches(&e, nil) })
		}
		if len(missing) == 0 {
			return errStopScan
		}
		return l.err
	}
	if len(missing) == 0 {
		return nil
	}
	if h.broker != nil {
		err = h.withState(ctx, When{}, func(state *index.State) (err error) {
			for _, d := range state.Definitions() {
				if l.number = d.Number; err == nil {
					err = see(d.Record)
				}
			}
			return err
		})
	}
	if err == nil {
		err = l.scanEarlierRecords(ctx, see)
	}
	kept := h.log.Kept()
	if l.next, l.task = kept.Base+1, "looking for the name"; err == nil {
		l.reader = func(_ context.Context, r record.Record) { l.err = see(r) }
		err = l.scan(ctx)
	}
	if err != nil {
		return ignoreStopScan(err)
	}
	switch label := missing[0].label; {
	case f.visible != nil:
		return fmt.Errorf("%s %w in the history that you may read; names must match exactly", label, ErrNotFound)
	case l.lost != 0:
		return fmt.Errorf("%s %w in what a salvage has kept; spoor log --type lost,salvage tells which records were lost to damage", label, ErrNotFound)
	case kept.Base > 0:
		return fmt.Errorf("%s %w in what is kept: %s", label, ErrNotFound, retentionNote(kept, l.clock))
	default:
		return fmt.Errorf("%s %w, and never did; names must match exactly", label, ErrNotFound)
	}
}

// scanEarlierRecords reads the records that retention has kept from before the start of history, such as the definitions that were
// in force then.
func (l *listing) scanEarlierRecords(ctx context.Context, see func(record.Record) error) error {
	return l.log.ScanBeforeBase(ctx, func(stored wal.Record) error {
		l.moveTo(stored)
		r, err := l.decoder.DecodeRecord(stored.Number, stored.Body)
		if err != nil {
			return err
		}
		return see(r)
	})
}

// noteUnknownNames is checkNames for [History.Follow]. An unknown name is only a note there, since it may yet be created.
func (l *listing) noteUnknownNames(ctx context.Context) error {
	err := l.checkNames(ctx)
	if errors.Is(err, ErrNotFound) {
		l.options.note("%s", err)
		return nil
	}
	return err
}

// checkNames looks for unknown names if the result is empty so far, and the filter has CheckNames.
func (l *listing) checkNames(ctx context.Context) error {
	if l.found || !l.filter.CheckNames || l.filter.after.record != 0 {
		return nil
	}
	return l.history.CheckNames(ctx, l.filter)
}
