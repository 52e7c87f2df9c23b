package main

import (
	"bufio"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
)

// patience is how long a command waits for a broker that is starting or stopping.
const patience = 15 * time.Second

// ask calls f with the source that the flags name, and with standard output.
func (g *globals) ask(cmd *cobra.Command, f func(ctx context.Context, source api.Source, out *bufio.Writer) error) error {
	return attend(cmd, func(ctx context.Context, options api.Options, out *bufio.Writer) error {
		return api.Use(ctx, g.data, g.withServer(options), func(source api.Source) error { return f(ctx, source, out) })
	})
}

// remoteCommands are those that can ask a broker on another machine.
var remoteCommands = []string{
	"log", "trace", "show", "state", "deliveries", "top", "consumers", "postmortem", "replay", "erase", "hold", "retention", "queue", "user", "vhost", "definitions",
}

func (g *globals) addServerFlags(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		if slices.Contains(remoteCommands, cmd.Name()) {
			g.addServerFlag(cmd)
		}
	}
}

func (g *globals) addServerFlag(cmd *cobra.Command) {
	cmd.PersistentFlags().StringVar(&g.server, "server", "", "ask the broker at this `URL`, such as https://ann@mq:15671; SPOOR_PASSWORD has the password")
}

// checkServer keeps a command that was meant for a server away from the data directory.
func (g *globals) checkServer(cmd *cobra.Command) error {
	switch flags := cmd.Flags(); {
	case !flags.Changed("server"):
	case g.server == "":
		return usagef("--server is empty; give a URL, or leave it out")
	case flags.Changed("data"):
		return usagef("--server and --data are two places to ask; choose one")
	}
	return nil
}

func (g *globals) withServer(options api.Options) api.Options {
	options.Server, options.Password = g.server, os.Getenv("SPOOR_PASSWORD")
	return options
}

// attend lets f be interrupted, and shows its progress. What f has written is flushed even if it fails.
func attend(cmd *cobra.Command, f func(ctx context.Context, options api.Options, out *bufio.Writer) error) error {
	ctx, stop := interruptible(cmd)
	defer stop()
	m := newMeter(cmd.OutOrStdout(), cmd.ErrOrStderr())
	defer m.clear()
	out := bufio.NewWriterSize(m, 64<<10)
	options := api.Options{
		Version: version(), Patience: patience, Operator: operatorName(),
		Logger: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn})),
		Progress: func(p replay.Progress) {
			// A long search shows what it has found so far. The writer keeps its error for the last flush.
			_ = out.Flush()
			m.show(p)
		},
	}
	err := f(ctx, options, out)
	if flushErr := out.Flush(); err == nil {
		err = flushErr
	}
	return err
}

// unlessPipeClosed forgives a reader that has seen enough, as head does.
func unlessPipeClosed(err error) error {
	if errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return err
}
