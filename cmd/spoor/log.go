package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
)

func logCommand(g *globals) *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "log",
		Short: "List past events, one per line",
		Long: `List events in the order in which they happened. An event is listed if it
matches all the filters that are given.

--since and --until take a record number (42), a time (14:03, 2026-12-25 14:03,
RFC 3339; local unless it names a zone) or an age (15m, 2d). --until includes the
whole day, minute or second, so --since 2026-12-25 --until 2026-12-25 is that day.

--where takes an expression on a message's properties, headers and body. In it,
body is the body parsed as JSON, and text is the body as a string. Compressed bodies
are unpacked. A note on standard error counts the bodies that could not be read.
The headers are those that a consumer would have got at the event, such as x-death.
--search looks for a text in ids, the routing key, headers and the body.

--cause and --source select the event in which a message failed, and the later events
of its dead letter.`,
		Example: `  spoor log --message-id order-7
  spoor log --queue jobs --type nack,requeue --since 15m
  spoor log --type publish --where 'body.total > 100 && headers["x-tenant"] == "acme"'
  spoor log --type publish --search 4707
  spoor log --cause rejected --source jobs --since 1h
  spoor log --since 0s --follow --json`,
		Args: onlyFlags,
	}
	filter, l := queryFilterFlags(cmd), newLister(g, cmd, "No event matches.", printEvent)
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep running, and list new events as they happen")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		err := l.list(cmd, func(ctx context.Context, source api.Source) error {
			if !follow {
				return l.printInParallel(func(visit func(replay.Event) error) error { return source.Events(ctx, *filter, visit) })
			}
			return source.Follow(ctx, *filter, func(e replay.Event) error { return errors.Join(l.print(e), l.out.Flush()) })
		})
		switch {
		case follow && errors.Is(err, context.Canceled):
			return nil
		case follow && errors.Is(err, api.ErrStopped):
			return fmt.Errorf("%w, so there is nothing more to follow", err)
		}
		return err
	}
	return cmd
}
