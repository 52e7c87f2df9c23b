// Package age parses and formats durations with calendar units, such as 90m, 6mo and 7y.
package age

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"
)

// A month and a year have fixed lengths, so that an age means the same on every day.
const (
	Day   = 24 * time.Hour
	Month = 30 * Day
	Year  = 365 * Day
)

var (
	units = map[string]time.Duration{
		"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": Day, "w": 7 * Day, "mo": Month, "y": Year,
	}
	part = regexp.MustCompile(`(\d+(?:\.\d+)?)(ms|mo|[smhdwy])`)
	form = regexp.MustCompile(`^(?:` + part.String() + `)+$`)
)

// The errors of Parse.
var (
	ErrSyntax  = errors.New("not an age")
	ErrTooLong = errors.New("an age can be at most 292y")
)

// Parse reads one or more numbers, each with its unit.
func Parse(text string) (time.Duration, error) {
	if !form.MatchString(text) {
		return 0, ErrSyntax
	}
	var sum time.Duration
	for _, p := range part.FindAllStringSubmatch(text, -1) {
		// The only error is for a number so large that it reads as infinite.
		amount, _ := strconv.ParseFloat(p[1], 64)
		length := math.Round(amount * float64(units[p[2]]))
		if length >= float64(math.MaxInt64-sum) {
			return 0, ErrTooLong
		}
		sum += time.Duration(length)
	}
	return sum, nil
}

// Format writes an age in the largest unit that divides it. The unit is spelled out, so that minutes
// cannot be mistaken for months.
func Format(age time.Duration) string {
	for _, unit := range []struct {
		length time.Duration
		name   string
	}{{Year, "year"}, {Day, "day"}, {time.Hour, "hour"}, {time.Minute, "minute"}, {time.Second, "second"}} {
		if age == unit.length {
			return "1 " + unit.name
		}
		if age%unit.length == 0 {
			return fmt.Sprintf("%d %ss", age/unit.length, unit.name)
		}
	}
	return age.String()
}
