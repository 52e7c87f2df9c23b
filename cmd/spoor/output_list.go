package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"reflect"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/resource/parallel"
	"github.com/spoormq/spoor/replay"
)

// A lister prints a command's list of T as JSON lines, CSV or text.
type lister[T any] struct {
	g   *globals
	csv bool
	// printText prints an item as text, with headings above the first.
	printText func(out *bufio.Writer, item *T, first bool) error
	// none is the message for an empty list in text output.
	none string

	// These are set by list. write prints an item on out.
	out    *bufio.Writer
	write  func(item *T, first bool) error
	listed bool
	// pending has the items that printInParallel has yet to print.
	pending *parallel.Queue[listBatch[T]]
}

// newLister adds --csv to cmd.
func newLister[T any](g *globals, cmd *cobra.Command, none string, printText func(*bufio.Writer, *T, bool) error) *lister[T] {
	l := &lister[T]{g: g, printText: printText, none: none}
	cmd.Flags().BoolVar(&l.csv, "csv", false, "print CSV that is safe to open in a spreadsheet")
	return l
}

// list calls f, which passes its items to print or printAll.
func (l *lister[T]) list(cmd *cobra.Command, f func(context.Context, api.Source) error) error {
	if l.csv && l.g.json {
		return usagef("--csv and --json cannot be used together; choose one")
	}
	err := l.g.withOutput(cmd, func(ctx context.Context, options api.Options, out *bufio.Writer) error {
		l.out, l.write = out, l.writerFor(out)
		show := options.Progress
		options.Progress = func(p replay.Progress) {
			// A note comes after the items before it. The queue keeps any error for its next call.
			if l.pending != nil {
				_ = l.pending.Drain()
			}
			show(p)
		}
		needsHeader := l.csv
		return api.Use(ctx, l.g.data, options, func(source api.Source) error {
			// An empty list has a header too. If the directory is locked, this is called again.
			if needsHeader {
				needsHeader = false
				newCSVRows(out, reflect.TypeFor[T]()).writeHeader()
			}
			return f(ctx, source)
		})
	})
	if err == nil && !l.listed && l.isText() && l.none != "" {
		cmd.PrintErrln(l.none)
	}
	return ignoreClosedPipe(err)
}

func (l *lister[T]) isText() bool { return !l.g.json && !l.csv }

func (l *lister[T]) writerFor(out *bufio.Writer) func(item *T, first bool) error {
	if l.isText() {
		return func(item *T, first bool) error { return l.printText(out, item, first) }
	}
	write := newCSVRows(out, reflect.TypeFor[T]()).write
	if l.g.json {
		write = newJSONLines(out).write
	}
	return func(item *T, _ bool) error { return write(item) }
}

func (l *lister[T]) print(item T) error {
	first := !l.listed
	l.listed = true
	return l.write(&item, first)
}

const (
	// batchItems is how many items one goroutine formats at a time.
	batchItems = 512
	// ballastBytes is how much more garbage a listing may make between two collections.
	ballastBytes = 32 << 20
)

// A listBatch is a run of items, and then their output.
type listBatch[T any] struct {
	items []T
	// first means that the list begins with them.
	first bool
	text  bytes.Buffer
	// out writes to text, and write prints an item on out.
	out   *bufio.Writer
	write func(item *T, first bool) error
	err   error
}

// printInParallel prints the items that query visits, and formats them on all processors. So printText must keep no state.
func (l *lister[T]) printInParallel(query func(visit func(T) error) error) error {
	// A listing has a small heap, which would be collected a hundred times a second. The ballast is never touched, so it takes no
	// memory itself.
	defer runtime.KeepAlive(make([]byte, ballastBytes))
	l.pending = parallel.NewQueue(l.format, func(b *listBatch[T]) error {
		_, err := b.text.WriteTo(l.out)
		b.items, b.first = b.items[:0], false
		return cmp.Or(err, b.err)
	})
	defer func() { l.pending = nil }()
	err := query(func(item T) error {
		b := l.pending.Open()
		b.first, l.listed = b.first || !l.listed, true
		if b.items = append(b.items, item); len(b.items) < batchItems {
			return nil
		}
		return l.pending.Start()
	})
	return cmp.Or(l.pending.Drain(), err)
}

func (l *lister[T]) format(b *listBatch[T]) {
	if b.out == nil {
		b.out = bufio.NewWriter(&b.text)
		b.write = l.writerFor(b.out)
	}
	for i := 0; i < len(b.items) && b.err == nil; i++ {
		b.err = b.write(&b.items[i], b.first && i == 0)
	}
	b.err = cmp.Or(b.err, b.out.Flush())
}

// printAll prints a whole list; in text output, as an aligned table.
func (l *lister[T]) printAll(items []T, headings []string, cells func(*T) []string) error {
	table := [][]string{headings}
	for _, item := range items {
		if l.isText() {
			table = append(table, cells(&item))
		} else if err := l.print(item); err != nil {
			return err
		}
	}
	if len(table) > 1 {
		l.listed = true
		printTable(l.out, table)
	}
	return nil
}
