package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
)

// These commands change no data directory, nor do those below them. Any other is taken
// to, so a new command names its directory until it is listed here.
var (
	readOnlyCommands = []string{
		"serve", "demo", "publish", "consume", "move", "bench", "version", "head",
		"log", "trace", "show", "state", "deliveries", "top", "consumers", "postmortem",
	}
	readOnlySubcommands = []string{"list", "show", "status", "wait", "export", "certify"}
)

// changesDataDir reports whether a command, with the flags that it was given, changes the data directory or backs it up.
func changesDataDir(cmd *cobra.Command) bool {
	path := strings.Fields(cmd.CommandPath())[1:]
	isSet := func(flag string) bool {
		set, _ := cmd.Flags().GetBool(flag)
		return set
	}
	switch {
	case slices.Contains(readOnlyCommands, path[0]), slices.Contains(readOnlySubcommands, cmd.Name()):
		return false
	case cmd.Flags().Lookup("execute") != nil:
		return isSet("execute") || isSet("repair")
	}
	return !isSet("dry-run")
}

// reportDataDirs makes each command that changes a data directory say which one, and whether a broker
// runs there. A stray ./spoor-data would otherwise take changes that were meant for the real broker.
func (g *globals) reportDataDirs(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		g.reportDataDirs(sub)
	}
	work := cmd.RunE
	if work == nil {
		return
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if g.server != "" || !changesDataDir(cmd) {
			return work(cmd, args)
		}
		_, statErr := os.Stat(g.data)
		g.reportDataDir = sync.OnceFunc(func() { printDataDir(cmd, g.data, statErr == nil) })
		// It is said afterwards, when a broker that was starting or stopping has done so.
		err := work(cmd, args)
		if !errors.As(err, new(usageError)) {
			g.reportDataDir()
		}
		return err
	}
}

func printDataDir(cmd *cobra.Command, dir string, existed bool) {
	if _, err := os.Stat(dir); err != nil {
		return
	}
	path, err := filepath.Abs(dir)
	if err != nil {
		path = dir
	}
	switch {
	case !existed:
		cmd.PrintErrf("Data directory: %s (it did not exist and has been created; no broker runs there)\n", word(path))
	case api.IsStopped(dir):
		cmd.PrintErrf("Data directory: %s (no broker runs there)\n", word(path))
	default:
		cmd.PrintErrf("Data directory: %s\n", word(path))
	}
}
