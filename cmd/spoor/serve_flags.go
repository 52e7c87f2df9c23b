package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/common/model"

	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/internal/text/age"
)

// These are the flag types of serve's settings. Each checks its value in Set, so that an error can name the line of the file or the
// variable that the value came from.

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
	size, err := humanize.ParseBytes(text)
	if err != nil {
		return usagef("write a size such as 65536, 512KiB or 16MiB")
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

// A choice is one of a list of words, by default the first.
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

// The limits reject 0, which some users take for "nothing" and others for "no limit". It is their value only when they are not set.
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

// A scrubRate is in bytes per second, or off.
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

// A nodeAddress is the address at which the other nodes of a cluster reach a node.
type nodeAddress string

func (a *nodeAddress) String() string { return string(*a) }
func (*nodeAddress) Type() string     { return "address" }

func (a *nodeAddress) Set(text string) error {
	*a = nodeAddress(strings.TrimSpace(text))
	return cluster.CheckAddress(string(*a))
}

// nodeAddresses are separated by commas. A settings file may also give a list.
type nodeAddresses []string

func (all *nodeAddresses) String() string { return strings.Join(*all, ",") }
func (*nodeAddresses) Type() string       { return "addresses" }

func (all *nodeAddresses) Set(text string) (err error) {
	for _, address := range strings.Fields(strings.ReplaceAll(text, ",", " ")) {
		*all, err = append(*all, address), errors.Join(err, cluster.CheckAddress(address))
	}
	if len(*all) > cluster.MaxNodes {
		return fmt.Errorf("a cluster may have up to %d nodes", cluster.MaxNodes)
	}
	return err
}

// SetAll takes a list from a file of settings.
func (all *nodeAddresses) SetAll(values []any) (err error) {
	for _, value := range values {
		err = errors.Join(err, all.Set(fmt.Sprint(value)))
	}
	return err
}
