package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/recovery/backup"
	"github.com/spoormq/spoor/replay"
)

func restoreCommand(g *globals) *cobra.Command {
	var from string
	var until replay.When
	cmd := &cobra.Command{
		Use:   "restore --from SOURCE",
		Short: "Create a new data directory from a backup",
		Long: `Create the data directory --data from the backup at SOURCE. With --until, restore only
up to that point; a transaction is never split. Nothing is overwritten, and erased
payloads stay erased. The restored log diverges from the original, so back it up to a
new destination.`,
		Example: `  spoor restore --from /mnt/backup/spoor --data /var/lib/spoor-new
  spoor restore --from /mnt/backup/spoor --until '2026-12-25 14:03' --data before-the-purge`,
		Args: onlyFlags,
	}
	cmd.Flags().StringVar(&from, "from", "", "restore from `SOURCE`: a directory, or s3://BUCKET/PREFIX")
	cmd.Flags().Var(whenFlag{&until, replay.ParseWhen}, "until", "the last record number or time to restore (default: the end of the backup)")
	open := storeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		store, err := open("from", from)
		if err != nil {
			return err
		}
		return withBackupOptions(cmd, func(ctx context.Context, o backup.Options) error {
			r, err := backup.Restore(ctx, store, g.data, until, o)
			if err != nil {
				return err
			}
			err = g.report(cmd, r, "Restored %s up to record %d, of %s. The backup ends at record %d.", quote(g.data), r.Record, localTime(r.Time), r.BackupRecord)
			if out := cmd.OutOrStdout(); !g.json {
				if r.Erased > 0 {
					fmt.Fprintf(out, "Left out: %s.\n", plural(r.Erased, "erased payload"))
				}
				printDiscards(out, &r.Reconciled)
			}
			return err
		})
	}
	return cmd
}

func printDiscards(out io.Writer, s *backup.Reconciled) {
	for _, q := range s.Discarded {
		printDiscarded(out, q.Message, q.VHost, q.Queue, q.Exchange)
	}
	for _, note := range s.Notes {
		fmt.Fprintf(out, "Note: %s.\n", printable(note))
	}
}
