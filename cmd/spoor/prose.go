package main

import (
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
)

// How output for people writes numbers, times and lists.

const timeLayout = "2006-01-02 15:04:05.000"

func localTime(t time.Time) string { return t.Local().Format(timeLayout) }

func grouped(n uint64) string { return humanize.Comma(int64(n)) }

// counted returns a number with its noun, which takes an s in the plural.
func counted(n uint64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return grouped(n) + " " + noun + "s"
}

// span returns a duration to three digits or so.
func span(d time.Duration) string {
	switch {
	case d < 0:
		return "-" + span(-max(d, -math.MaxInt64))
	case d >= 48*time.Hour:
		return fmt.Sprintf("%dd%dh", d/(24*time.Hour), d%(24*time.Hour)/time.Hour)
	case d >= time.Minute:
		return d.Round(time.Second).String()
	case d >= time.Second:
		return fmt.Sprintf("%.2fs", d.Seconds())
	}
	return fmt.Sprintf("%.1fms", d.Seconds()*1000)
}

func signedSpan(d time.Duration) string { return either(d < 0, "", "+") + span(d) }

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

// queueName leaves out the virtual host that most brokers have alone.
func queueName(vhost, name string) string {
	return word(name) + either(vhost == "/", "", " in "+word(vhost))
}

func words(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = word(name)
	}
	return strings.Join(quoted, ",")
}

// printTable aligns rows of cells, which must be printable.
func printTable(out io.Writer, rows [][]string) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	return w.Flush()
}

// details is the rest of a line: name=value for each field that applies.
type details []string

func (d *details) flag(name string, set bool) {
	if set {
		*d = append(*d, name)
	}
}

func (d *details) text(name, value string) {
	if value != "" {
		*d = append(*d, name+"="+word(value))
	}
}

func (d *details) number(name string, value uint64) {
	if value != 0 {
		d.addf("%s=%d", name, value)
	}
}

func (d *details) offset(offset *uint64) {
	if offset != nil {
		d.addf("offset=%d", *offset)
	}
}

func (d *details) time(name string, t time.Time) {
	if !t.IsZero() {
		d.addf("%s=%s", name, t.Local().Format("2006-01-02T15:04:05.000"))
	}
}

func (d *details) addf(format string, args ...any) { *d = append(*d, fmt.Sprintf(format, args...)) }

func (d *details) String() string { return strings.Join(*d, " ") }
