// Command spoor runs the broker and the tools that inspect and manage it. It parses flags and prints results, and leaves the work to
// other packages.
//
// Each command is in the file of its name. To add one, write a function NAMECommand and list it in root.go. If it takes --server,
// list it in remoteCommands there, and if it only reads, in readOnlyCommands (datadir.go). A setting of serve is one line in
// serve.go. The output_*.go files format text, JSON and CSV for all commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	_ "time/tzdata" // zone names work where the system has no list of them

	"github.com/spf13/cobra"
)

// Scripts depend on these exit statuses.
const (
	statusDone   = 0
	statusFailed = 1
	statusUsage  = 2
)

func main() {
	// A closed pipe must cause a write error and not kill the process, which may have a temporary index to remove or clients to
	// serve.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	os.Exit(run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// run executes one command line and returns its exit status.
func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	g := &globals{}
	root := rootCommand(g)
	root.SetArgs(append([]string{}, args...))
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return statusDone
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	fmt.Fprintln(stderr, "spoor:", printableLines(strings.ReplaceAll(strings.TrimSpace(err.Error()), "\t", "  ")))
	if g.began && !errors.As(err, new(usageError)) {
		return statusFailed
	}
	if cmd.Example != "" {
		fmt.Fprintf(stderr, "\nFor example:\n%s\n", cmd.Example)
	}
	fmt.Fprintf(stderr, "\nSee %s --help.\n", cmd.CommandPath())
	return statusUsage
}

// wrapRunE makes cmd and all its subcommands set g.began, and run through withDataDirReport.
func (g *globals) wrapRunE(cmd *cobra.Command) {
	if work := cmd.RunE; work != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			g.began = true
			return g.withDataDirReport(cmd, func() error { return work(cmd, args) })
		}
	}
	for _, sub := range cmd.Commands() {
		g.wrapRunE(sub)
	}
}

// usageError is a mistake in the command line that is found only in RunE.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// interruptible returns a context that SIGINT or SIGTERM cancels. A second signal kills the process.
func interruptible(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
