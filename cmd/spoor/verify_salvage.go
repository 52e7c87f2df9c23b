package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/recovery/backup"
	"github.com/spoormq/spoor/wal"
)

func (g *globals) salvage(ctx context.Context, cmd *cobra.Command, execute bool, o backup.Options) error {
	s, err := backup.Salvage(ctx, g.data, execute, o)
	if errors.Is(err, wal.ErrLocked) {
		return g.salvageRunning(cmd, execute)
	}
	if err != nil {
		return err
	}
	err = printResult(g, cmd.OutOrStdout(), s, printSalvaged)
	if s.Damaged && !s.Executed {
		return errors.New("the data directory is damaged, and has not been changed; add --execute to accept this loss")
	}
	return err
}

func printSalvaged(out io.Writer, s *backup.Salvaged) {
	printDamagedFiles(out, s.Files)
	for _, r := range s.Records {
		var d details
		d.time("after", r.After)
		d.time("before", r.Before)
		fmt.Fprintf(out, "Lost: records %d to %d %s\n", r.First, r.Last, &d)
	}
	for _, p := range s.Payloads {
		printLostPayload(out, p.Record, p.MessageID)
	}
	printDiscards(out, &s.Reconciled)
	if !s.Damaged {
		fmt.Fprintln(out, "No damage found.")
	} else if s.Executed {
		fmt.Fprintln(out, "Salvaged. Everything not listed above is kept.")
	}
}

// salvageRunning makes the running broker discard its damaged payloads.
func (g *globals) salvageRunning(cmd *cobra.Command, execute bool) error {
	op := api.Operation{Verb: ifElse(execute, api.Salvage, api.PlanSalvage)}
	return g.runOperation(cmd, op, func(r api.Report, out *bufio.Writer) error {
		err := printResult(g, out, r.Salvage, printSalvage)
		if r.Salvage.Damaged && !execute {
			return errors.New("payloads are damaged, and nothing has been discarded; add --execute to accept this loss, in a cluster on every node")
		}
		return err
	})
}

func printSalvage(out io.Writer, s *retention.Salvage) {
	if !s.Damaged {
		fmt.Fprintln(out, "No damage found.")
		return
	}
	for _, p := range s.Payloads {
		printLostPayload(out, p.Record, p.MessageID)
	}
	for _, q := range s.Discarded {
		printDiscarded(out, q.Message, q.VHost, q.Queue, q.Exchange)
	}
	for _, user := range s.Users {
		fmt.Fprintf(out, "Note: user %s cannot log in with a password, and needs a new one.\n", quote(user))
	}
	if s.Overlays > 0 {
		fmt.Fprintf(out, "Queued again without x-death headers: %s\n", plural(s.Overlays, "message"))
	}
	fmt.Fprintf(out, "%s %s and %s. Everything else is kept.\n", ifElse(s.Executed, "Discarded", "This would discard"),
		plural(s.PayloadCount-s.Left, "payload"), plural(s.DiscardedCount, "queued message"))
}

func printLostPayload(out io.Writer, record uint64, messageID string) {
	var d details
	d.text("message_id", messageID)
	fmt.Fprintf(out, "Lost: the payload of record %d %s\n", record, &d)
}

func printDiscarded(out io.Writer, message uint64, vhost, queue, exchange string) {
	var d details
	d.text("vhost", vhost)
	d.text("queue", queue)
	d.text("exchange", exchange)
	fmt.Fprintf(out, "No longer queued: message %d %s\n", message, &d)
}
