package main

import (
	"bufio"
	"context"
	"reflect"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
)

// A lister prints a command's list of T as JSON lines, CSV or text.
type lister[T any] struct {
	g   *globals
	csv bool
	// printText prints an item as text, with headings above the first.
	printText func(out *bufio.Writer, item *T, first bool) error
	// none is the message for an empty list in text output.
	none string

	// These are set by list. write is nil for text output.
	out    *bufio.Writer
	write  func(any) error
	listed bool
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
	err := l.g.withSource(cmd, func(ctx context.Context, source api.Source, out *bufio.Writer) error {
		if l.g.json {
			l.write = newJSONLines(out).write
		} else if l.csv && l.write == nil { // after a call that found the directory locked, the header is already written
			l.write = newCSVRows(out, reflect.TypeFor[T]()).write
		}
		l.out = out
		return f(ctx, source)
	})
	if err == nil && !l.listed && l.isText() && l.none != "" {
		cmd.PrintErrln(l.none)
	}
	return ignoreClosedPipe(err)
}

func (l *lister[T]) isText() bool { return l.write == nil }

func (l *lister[T]) print(item T) error {
	first := !l.listed
	if l.listed = true; l.isText() {
		return l.printText(l.out, &item, first)
	}
	return l.write(&item)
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
