package main

import (
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/server"
)

// benchSlowServeCommand is the broker that `bench compare --slow-sync` starts: the real
// server with its defaults, whose log waits before each fsync.
func benchSlowServeCommand() *cobra.Command {
	config := server.Config{Version: version()}
	cmd := &cobra.Command{Use: "serve-slowly", Hidden: true, Args: cobra.NoArgs}
	cmd.Flags().StringVar(&config.AMQP, "amqp", "127.0.0.1:0", "the address for AMQP clients")
	cmd.Flags().StringVar(&config.HTTP, "http", "127.0.0.1:0", "the address for /metrics")
	delay := cmd.Flags().Duration("slow-sync", 0, "the time added to each fsync")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config.DataDir = cmd.Flag("data").Value.String()
		config.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
		config.Log.Intercept = func(op, _ string) error {
			if op == "sync" || op == "syncdir" {
				time.Sleep(*delay)
			}
			return nil
		}
		ctx, stop := interruptible(cmd)
		defer stop()
		return server.Run(ctx, config)
	}
	return cmd
}
