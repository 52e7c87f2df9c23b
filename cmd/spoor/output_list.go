package main

import (
	"bufio"
	"context"
	"reflect"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
)

// rows prints the items of a list as JSON lines, CSV or text.
type rows[T any] struct {
	// write is nil for text output.
	write func(any) error
	// printText is told whether the item is the first, to print headings above it.
	printText func(out *bufio.Writer, item *T, first bool) error
	out       *bufio.Writer
	listed    bool
}

// A lister is a command that prints a list of T.
type lister[T any] struct {
	g         *globals
	csv       bool
	printText func(out *bufio.Writer, item *T, first bool) error
	// none is the message for an empty list in text output.
	none string
}

// newLister adds --csv to cmd.
func newLister[T any](g *globals, cmd *cobra.Command, none string, forPeople func(*bufio.Writer, *T, bool) error) *lister[T] {
	l := &lister[T]{g: g, printText: forPeople, none: none}
	cmd.Flags().BoolVar(&l.csv, "csv", false, "print CSV that is safe to open in a spreadsheet")
	return l
}

func (l *lister[T]) list(cmd *cobra.Command, f func(context.Context, api.Source, *rows[T]) error) error {
	if l.csv && l.g.json {
		return usagef("--csv and --json cannot be used together; choose one")
	}
	var r *rows[T]
	err := l.g.withSource(cmd, func(ctx context.Context, source api.Source, out *bufio.Writer) (err error) {
		// This is called again if the first call found the directory locked.
		if r == nil {
			if r, err = l.open(out); err != nil {
				return err
			}
		}
		return f(ctx, source, r)
	})
	if err == nil && !r.listed && r.isText() && l.none != "" {
		cmd.PrintErrln(l.none)
	}
	return ignoreClosedPipe(err)
}

func (l *lister[T]) open(out *bufio.Writer) (*rows[T], error) {
	r := &rows[T]{printText: l.printText, out: out}
	if l.g.json {
		r.write = newJSONLines(out).write
	}
	if !l.csv {
		return r, nil
	}
	c, err := newCSVRows(out, reflect.TypeFor[T]())
	r.write = c.write
	return r, err
}

func (r *rows[T]) isText() bool { return r.write == nil }

func (r *rows[T]) print(item T) error {
	first := !r.listed
	if r.listed = true; r.isText() {
		return r.printText(r.out, &item, first)
	}
	return r.write(&item)
}

// printAll prints a whole list; in text output, as an aligned table.
func (r *rows[T]) printAll(items []T, headings []string, cells func(*T) []string) (err error) {
	table := [][]string{headings}
	for i := 0; i < len(items) && err == nil; i++ {
		if r.isText() {
			table = append(table, cells(&items[i]))
		} else {
			err = r.print(items[i])
		}
	}
	if len(table) > 1 {
		r.listed = true
		return printTable(r.out, table)
	}
	return err
}
