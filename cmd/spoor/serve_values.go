package main

import (
	"cmp"
	"errors"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/common/model"

	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/internal/text/age"
)

// These are the kinds of serve's settings. Each checks a value as it is set, so
// that a mistake is named with the line or the variable that it came from.

// An address is empty if it is off.
type address string

func (a *address) Set(text string) error {
	if text == "off" {
		*a = ""
		return nil
	}
	_, port, err := net.SplitHostPort(text)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return usagef("%q is not an address; write HOST:PORT, :PORT for all interfaces, or off", text)
	}
	*a = address(text)
	return nil
}

func (a *address) String() string { return string(*a) }
func (*address) Type() string     { return "address" }

type messageSize int

func (s *messageSize) Set(text string) error {
	var size byteSize
	if err := size.Set(text); err != nil {
		return err
	}
	if size < 1 || size > engine.HighestMaxMessageSize {
		return usagef("it must be from 1 byte to %s", humanize.IBytes(engine.HighestMaxMessageSize))
	}
	*s = messageSize(size)
	return nil
}

func (s *messageSize) String() string { return humanize.IBytes(uint64(*s)) }
func (*messageSize) Type() string     { return "size" }

type countLimit int

func (c *countLimit) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return usagef("write a whole number, at least 1")
	}
	*c = countLimit(n)
	return nil
}

func (c *countLimit) String() string { return strconv.Itoa(int(*c)) }
func (*countLimit) Type() string     { return "number" }

// A choice is one of some words, by default the first.
type choice struct {
	chosen *string
	among  []string
}

func choose(chosen *string, among ...string) choice {
	*chosen = among[0]
	return choice{chosen, among}
}

func (c choice) Set(text string) error {
	if text = strings.ToLower(text); !slices.Contains(c.among, text) {
		return usagef("write one of %s", strings.Join(c.among, ", "))
	}
	*c.chosen = text
	return nil
}

func (c choice) String() string { return *c.chosen }
func (choice) Type() string     { return "word" }

// The limits refuse 0, which means "nothing" to some and "no limit" to others.
// It is their value when they are not given.
type (
	ageLimit  time.Duration
	sizeLimit int64
)

func (a *ageLimit) Set(text string) error {
	limit, err := age.Parse(text)
	if errors.Is(err, age.ErrTooLong) {
		return usageError{err}
	}
	if err != nil || limit == 0 {
		return usagef("write an age above zero, such as 90m (minutes), 12h, 30d, 6mo (months) or 100y")
	}
	*a = ageLimit(limit)
	return nil
}

func (a *ageLimit) String() string {
	if *a == 0 {
		return ""
	}
	return model.Duration(*a).String()
}

func (*ageLimit) Type() string { return "age" }

func (s *sizeLimit) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	if err != nil || n == 0 || n > math.MaxInt64 {
		return usagef("write a size above zero, such as 500MiB or 20GiB")
	}
	*s = sizeLimit(n)
	return nil
}

func (s *sizeLimit) String() string {
	if *s == 0 {
		return ""
	}
	return humanize.IBytes(uint64(*s))
}

func (*sizeLimit) Type() string { return "size" }

// A scrubRate is in bytes a second, or off.
type scrubRate retention.Options

func (r *scrubRate) Set(text string) error {
	const least = 64 << 10
	if r.NoScrub = text == "off"; r.NoScrub {
		return nil
	}
	if (*sizeLimit)(&r.ScrubRate).Set(text) != nil || r.ScrubRate < least {
		return usagef("write a size of at least %s, such as 8MiB, or off", humanize.IBytes(least))
	}
	return nil
}

func (r *scrubRate) String() string {
	if r.NoScrub {
		return "off"
	}
	return humanize.IBytes(uint64(cmp.Or(r.ScrubRate, retention.DefaultScrubRate)))
}

func (*scrubRate) Type() string { return "size" }
