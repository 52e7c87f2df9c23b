package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
)

func addColumn(rows [][]string, cells ...string) {
	for i, cell := range cells {
		rows[i] = append(rows[i], cell)
	}
}

// row returns a name, and then one figure for each result.
func row[T any](name string, results []T, figure func(T) string) []string {
	cells := []string{name}
	for _, r := range results {
		cells = append(cells, figure(r))
	}
	return cells
}

func table(rows [][]string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	for _, cells := range rows {
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush() // a Builder never fails
	return text.String()
}

// Count rounds to a whole number, with commas between thousands.
func Count[N int | float64](n N) string { return humanize.Comma(int64(math.RoundToEven(float64(n)))) }

// measured formats a figure, or a dash for zero, which means that it was not measured.
func measured(n float64) string {
	if n > 0 && n < 10 {
		return strconv.FormatFloat(n, 'f', 1, 64)
	} else if n == 0 {
		return "-"
	}
	return Count(n)
}

func mebibytes(bytes uint64) string {
	if bytes == 0 {
		return "-"
	}
	return Count(float64(bytes)/(1<<20)) + " MiB"
}

func percent(share float64) string { return Count(100*share) + "%" }

// duration rounds to three digits. Zero stands for a figure that was not measured.
func duration(d time.Duration) string {
	if d == 0 {
		return "-"
	}
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}

func ratio[N float64 | time.Duration](a, b N) string {
	if a == 0 || b == 0 {
		return "-"
	}
	return fmt.Sprintf("%.2f×", float64(a)/float64(b))
}
