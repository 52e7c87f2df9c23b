package replay

import (
	"cmp"
	"fmt"
	"time"
)

// zoneNamed returns the zone for a query's hours and days, which is UTC for "".
func zoneNamed(name string) (*time.Location, error) {
	if name = cmp.Or(name, "UTC"); len(name) <= maxWhenLength && timeForm.MatchString("00:00 "+name) && name[0] != ' ' {
		if zone, err := parseZone(name, nil); err == nil {
			return zone, nil
		}
	}
	return nil, fmt.Errorf("the zone %.100q is unknown or ambiguous; write UTC, an offset such as +01:00, or a name such as Europe/Berlin", name)
}

// stepEnd returns the first instant after t at which a zone's clocks show a multiple of step, or are put forward over one. So an
// hour that the clocks repeat is two steps, and a day lasts from midnight to midnight. step is whole seconds.
func stepEnd(t time.Time, step time.Duration, zone *time.Location) time.Time {
	size := int64(step / time.Second)
	for t = t.In(zone); ; {
		_, offset := t.Zone()
		next := ((t.Unix()+int64(offset))/size + 1) * size
		end := time.Unix(next-int64(offset), 0)
		_, change := t.ZoneBounds()
		if change.IsZero() || end.Before(change) {
			return end.UTC()
		}
		_, offset = change.Zone()
		if shown := change.Unix() + int64(offset); shown >= next || shown%size == 0 {
			return change.UTC()
		}
		t = change
	}
}

// hourOf returns the start and the end of the hour that t is in.
func hourOf(t time.Time, zone *time.Location) (start, end time.Time) {
	for end = t.Add(-3 * time.Hour); !end.After(t); {
		start, end = end, stepEnd(end, time.Hour, zone)
	}
	return start, end
}
