package replay

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spoormq/spoor/internal/text/age"
)

// When is a point in a history: a record, or else a time. The zero value is none.
type When struct {
	Record uint64
	Time   time.Time
}

// IsZero reports whether w names no point.
func (w When) IsZero() bool { return w.Record == 0 && w.Time.IsZero() }

// String returns a text that [ParseWhen] reads as the same point at any time
// and in any zone, or "" for none.
func (w When) String() string {
	switch {
	case w.Record != 0:
		return strconv.FormatUint(w.Record, 10)
	case w.Time.IsZero():
		return ""
	}
	return w.Time.UTC().Format(time.RFC3339Nano)
}

const (
	maxWhenLength = 100
	whenForms     = "write a record number (42), a time (14:03, 2026-12-25 14:03, 2026-12-25T14:03:07Z) or an age (15m, 2d, 6mo)"
)

var (
	endOfTime  = time.Date(9999, 12, 31, 23, 59, 59, 999_999_999, time.UTC)
	numberForm = regexp.MustCompile(`^\d+$`)
	// The groups are year, month, day, hour, minute, second, fraction and zone.
	timeForm = regexp.MustCompile(`^(?:(\d{4})-(\d\d?)-(\d\d?)(?:[Tt ]|$))?(?:(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)?)? ?([A-Za-z][\w/+-]*|[+-]\d\d(?::?\d\d)?)?$`)
	// dayMonthForm is a date that could be day/month or month/day.
	dayMonthForm = regexp.MustCompile(`^\d\d?[/.-]\d\d?(?:[/.-]\d{2,4})?(?: |$)`)
)

// ParseWhen reads a record number, a time as people type it, or an age such as
// 15m, 2d or 6mo. A time is in now's zone unless it names another, and on now's day
// unless it has a date. A time that a zone's clocks skip or show twice is refused.
func ParseWhen(text string, now time.Time) (When, error) {
	p, err := parsePeriod(text, now)
	return p.first, err
}

// ParseUntil is [ParseWhen] for the end of a query's range, which includes the whole of the last unit written: 14:03 ends with
// that minute, 14:03:07.120 with that millisecond, and a date with that day. It is not a promised API.
func ParseUntil(text string, now time.Time) (When, error) {
	p, err := parsePeriod(text, now)
	if !p.last.IsZero() {
		return When{Time: p.last}, err
	}
	return p.first, err
}

// ParseCutoff is [ParseWhen] for the end of a range to erase or replay. It rejects a date alone, which in a query would mean the
// whole of that day. It is not a promised API.
func ParseCutoff(text string, now time.Time) (When, error) {
	p, err := parsePeriod(text, now)
	if p.wholeDay {
		return When{}, fmt.Errorf("%q could mean the start or the end of that day; add a time: 00:00 leaves the day out, and the next day's 00:00 takes it in", text)
	}
	return p.first, err
}

// A period is the range of time that a text names. last is zero for a record number or an age.
type period struct {
	first    When
	last     time.Time
	wholeDay bool
}

func parsePeriod(text string, now time.Time) (p period, err error) {
	if len(text) > maxWhenLength {
		return p, errors.New("that is too long for a point in time; " + whenForms)
	}
	trimmed := strings.TrimSpace(text)
	ago, ageErr := age.Parse(trimmed)
	switch parts := timeForm.FindStringSubmatch(trimmed); {
	case numberForm.MatchString(trimmed):
		if p.first.Record, err = strconv.ParseUint(trimmed, 10, 63); err != nil || p.first.Record == 0 {
			err = errors.New("is not a record number; they count up from 1")
		}
	case ageErr == nil:
		p.first.Time = now.Add(-ago)
	case errors.Is(ageErr, age.ErrTooLong):
		err = errors.New("is longer ago than 1970")
	case parts != nil && parts[1]+parts[4] != "":
		p, err = parseTime(parts, now)
	case dayMonthForm.MatchString(trimmed):
		err = errors.New("is ambiguous, as day and month come in either order; write the date as YYYY-MM-DD")
	default:
		err = errors.New("is not a point in time; " + whenForms)
	}
	if year := p.first.Time.UTC().Year(); err == nil && p.first.Record == 0 && (year < 1970 || year > 9999) {
		err = errors.New("is not in the years 1970 to 9999")
	}
	if err != nil {
		return period{}, fmt.Errorf("%q %w", text, err)
	}
	if p.last.After(endOfTime) {
		p.last = endOfTime
	}
	return p, nil
}

func parseTime(parts []string, now time.Time) (p period, err error) {
	zone, err := parseZone(parts[8], now.Location())
	if err != nil {
		return p, err
	}
	year, month, day := number(parts[1]), time.Month(number(parts[2])), number(parts[3])
	if parts[1] == "" {
		year, month, day = now.In(zone).Date()
	}
	hour, minute, second := number(parts[4]), number(parts[5]), number(parts[6])
	if hour > 23 || minute > 59 || second > 59 {
		return p, errors.New("is not a time of day; those run from 00:00:00 to 23:59:59")
	}
	clock := time.Date(year, month, day, hour, minute, second, number((parts[7] + "000000000")[:9]), time.UTC)
	if clock.Month() != month || clock.Day() != day {
		return p, errors.New("is not a day in the calendar; the order is YYYY-MM-DD")
	}
	unit := time.Minute
	switch {
	case parts[4] == "":
		return period{When{Time: startOfDay(clock, zone)}, startOfDay(clock.AddDate(0, 0, 1), zone).Add(-1), true}, nil
	case parts[6] != "":
		unit = time.Second / time.Duration(math.Pow10(len(parts[7])))
	}
	p.first.Time, err = inZone(clock, zone)
	p.last = p.first.Time.Add(unit - 1)
	return p, err
}

// number returns the value of a few digits, or 0 for none.
func number(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

func parseZone(name string, local *time.Location) (*time.Location, error) {
	switch {
	case name == "":
		return local, nil
	case strings.EqualFold(name, "Z"), strings.EqualFold(name, "UTC"), strings.EqualFold(name, "GMT"):
		return time.UTC, nil
	case name[0] == '+' || name[0] == '-':
		hours, minutes := number(name[1:3]), number(strings.TrimPrefix(name[3:], ":"))
		offset := (hours*60 + minutes) * 60
		if name[0] == '-' {
			offset = -offset
		}
		if hours < 24 && minutes < 60 {
			return time.FixedZone(name, offset), nil
		}
	case strings.Contains(name, "/"):
		// An abbreviation such as CST is not looked up: it stands for several zones.
		if zone, err := time.LoadLocation(name); err == nil {
			return zone, nil
		}
	}
	return nil, errors.New("has an unknown or ambiguous zone; write UTC, an offset such as +01:00, or a name such as Europe/Berlin")
}

// instants returns the instants at which a zone's local time equals clock's UTC reading, the earliest first.
func instants(clock time.Time, zone *time.Location) (found []time.Time) {
	for _, days := range []int{-1, 0, 1} {
		_, offset := clock.AddDate(0, 0, days).In(zone).Zone()
		t := clock.Add(-time.Duration(offset) * time.Second).In(zone)
		if _, actual := t.Zone(); actual == offset && !slices.ContainsFunc(found, t.Equal) {
			found = append(found, t)
		}
	}
	return found
}

// startOfDay also handles days whose midnight is skipped or repeated by a clock change.
func startOfDay(midnight time.Time, zone *time.Location) time.Time {
	if found := instants(midnight, zone); len(found) > 0 {
		return found[0]
	}
	_, change := midnight.AddDate(0, 0, -1).In(zone).ZoneBounds()
	return change
}

// inZone returns the one instant at which a zone's local time equals clock's UTC reading.
func inZone(clock time.Time, zone *time.Location) (time.Time, error) {
	found := instants(clock, zone)
	if len(found) > 1 {
		return time.Time{}, fmt.Errorf("is ambiguous, as the clocks were put back and showed it twice; add %s or %s", found[0].Format("-07:00"), found[1].Format("-07:00"))
	}
	if len(found) == 0 {
		return time.Time{}, errors.New("never happened, as the clocks were put forward over it; name a later time, or add an offset such as +01:00")
	}
	return found[0], nil
}
