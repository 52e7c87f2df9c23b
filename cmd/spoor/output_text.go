package main

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Formatting of numbers, times and lists for text output.

const timeLayout = "2006-01-02 15:04:05.000"

// localTime is in timeLayout. It begins with RFC 3339, which package time writes several times faster than any other layout.
func localTime(t time.Time) string {
	b := t.Local().AppendFormat(make([]byte, 0, 32), time.RFC3339)
	at := bytes.LastIndexByte(b, 'T')
	b[at] = ' '
	ms := t.Nanosecond() / 1e6
	return string(append(b[:at+len(" 15:04:05")], '.', byte('0'+ms/100), byte('0'+ms/10%10), byte('0'+ms%10)))
}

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
		return strconv.FormatFloat(d.Seconds(), 'f', 2, 64) + "s"
	}
	return strconv.FormatFloat(d.Seconds()*1000, 'f', 1, 64) + "ms"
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
	if len(names) == 1 {
		return quote(names[0])
	}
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

// details is the last column of a line: name=value for each field that is set, with a space before each.
type details []byte

func (d *details) add(name, separator, value string) {
	*d = append(append(append(append(*d, ' '), name...), separator...), value...)
}

func (d *details) flag(name string, set bool) {
	if set {
		d.add(name, "", "")
	}
}

func (d *details) text(name, value string) {
	if value != "" {
		d.add(name, "=", quote(value))
	}
}

func (d *details) number(name string, value uint64) {
	if value != 0 {
		d.numberOrZero(name, value)
	}
}

func (d *details) numberOrZero(name string, value uint64) {
	d.add(name, "=", "")
	*d = strconv.AppendUint(*d, value, 10)
}

// addIfSet adds a field whose zero value means something, and which is therefore a pointer.
func addIfSet[T any](d *details, name string, value *T) {
	if value != nil {
		d.addf("%s=%v", name, *value)
	}
}

func (d *details) time(name string, t time.Time) {
	if !t.IsZero() {
		d.add(name, "=", t.Local().Format("2006-01-02T15:04:05.000"))
	}
}

func (d *details) addf(format string, args ...any) {
	*d = fmt.Appendf(append(*d, ' '), format, args...)
}

func (d *details) String() string { return strings.TrimPrefix(string(*d), " ") }

// A row builds a line of columns with fixed widths, for a list that is printed as it comes.
type row []byte

const spaces = "                                "

// left adds a column whose text is aligned to the left, and right one whose text is aligned to the right.
func (r *row) left(text string, width int) {
	*r = append(append(*r, text...), spaces[:2+max(0, width-utf8.RuneCountInString(text))]...)
}

func (r *row) right(text string, width int) {
	*r = append(*r, spaces[:max(0, width-utf8.RuneCountInString(text))]...)
	r.left(text, 0)
}
