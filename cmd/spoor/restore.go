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
	var until whenFlag
	cmd := &cobra.Command{
		Use:   "restore --from PLACE",
		Short: "Make a new data directory from a backup",
		Long: `Make the new data directory --data from a backup, up to the last whole command at
or before --until. It overwrites nothing, and brings back no erased payload. The
new directory is on a timeline of its own, so back it up to a new place.`,
		Example: `  spoor restore --from /mnt/backup/spoor --data /var/lib/spoor-new
  spoor restore --from /mnt/backup/spoor --until '2026-12-25 14:03' --data before-the-purge`,
		Args: onlyFlags,
	}
	cmd.Flags().StringVar(&from, "from", "", "the backup's `place`: a directory, or s3://BUCKET/PREFIX")
	cmd.Flags().Var(&until, "until", "the last record or time to restore; by default the backup's end")
	open := storeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		store, err := open("from", from)
		if err != nil {
			return err
		}
		return withBackupOptions(cmd, func(ctx context.Context, o backup.Options) error {
			r, err := backup.Restore(ctx, store, g.data, replay.When(until), o)
			if err != nil {
				return err
			}
			err = g.report(cmd, r, "Restored %s up to record %d, of %s. The backup ends at record %d.", word(g.data), r.Record, localTime(r.Time), r.BackupRecord)
			if out := cmd.OutOrStdout(); !g.json {
				if r.Erased > 0 {
					fmt.Fprintf(out, "Left out: %s.\n", counted(r.Erased, "erased payload"))
				}
				printSettled(out, &r.Settled)
			}
			return err
		})
	}
	return cmd
}

func printSettled(out io.Writer, s *backup.Settled) {
	for _, q := range s.Discarded {
		printDiscarded(out, q.Message, q.VHost, q.Queue, q.Exchange)
	}
	for _, note := range s.Notes {
		fmt.Fprintf(out, "Note: %s.\n", printable(note))
	}
}
