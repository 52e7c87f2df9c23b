package main

import (
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Formatting of numbers, times and lists for text output.

const timeLayout = "2006-01-02 15:04:05.000"

func localTime(t time.Time) string { return t.Local().Format(timeLayout) }

func formatCount(n uint64) string { return humanize.Comma(int64(n)) }

// plural returns a number with its noun, to which it adds an s if needed.
func plural(n uint64, noun string) string { return english.Plural(int(n), noun, noun+"s") }

// formatDuration rounds to about three digits.
func formatDuration(d time.Duration) string {
	switch {
	case d < 0:
		return "-" + formatDuration(-max(d, -math.MaxInt64))
	case d >= 48*time.Hour:
		return fmt.Sprintf("%dd%dh", d/(24*time.Hour), d%(24*time.Hour)/time.Hour)
	case d >= time.Minute:
		return d.Round(time.Second).String()
	case d >= time.Second:
		return fmt.Sprintf("%.2fs", d.Seconds())
	}
	return fmt.Sprintf("%.1fms", d.Seconds()*1000)
}

func formatSignedDuration(d time.Duration) string { return ifElse(d < 0, "", "+") + formatDuration(d) }

func ifElse[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

// queueName adds the virtual host, unless it is the default one.
func queueName(vhost, name string) string {
	return quote(name) + ifElse(vhost == "/", "", " in "+quote(vhost))
}

func quoteAll(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = quote(name)
	}
	return strings.Join(quoted, ",")
}

// printTable aligns rows of cells, which must already be escaped with printable. Pass it a bufio.Writer, whose Flush reports any
// failed write.
func printTable(out io.Writer, rows [][]string) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush()
}

// fields is a table of names and their values, for printTable.
type fields [][]string

// add leaves out a field whose value is empty.
func (f *fields) add(name, value string) {
	if value != "" {
		*f = append(*f, []string{name, printable(value)})
	}
}

// details is the last column of a line: name=value for each field that is set.
type details []string

func (d *details) flag(name string, set bool) {
	if set {
		*d = append(*d, name)
	}
}

func (d *details) text(name, value string) {
	if value != "" {
		*d = append(*d, name+"="+quote(value))
	}
}

func (d *details) number(name string, value uint64) {
	if value != 0 {
		d.addf("%s=%d", name, value)
	}
}

// addIfSet adds a field whose zero value means something, and which is therefore a pointer.
func addIfSet[T any](d *details, name string, value *T) {
	if value != nil {
		d.addf("%s=%v", name, *value)
	}
}

func (d *details) time(name string, t time.Time) {
	if !t.IsZero() {
		d.addf("%s=%s", name, t.Local().Format("2006-01-02T15:04:05.000"))
	}
}

func (d *details) addf(format string, args ...any) { *d = append(*d, fmt.Sprintf(format, args...)) }

func (d *details) String() string { return strings.Join(*d, " ") }
