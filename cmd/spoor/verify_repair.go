package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/recovery/backup"
)

// addRepairFlags adds verify's flags that repair or salvage a damaged log, and that check a backup.
func addRepairFlags(cmd *cobra.Command, g *globals) {
	var repair, salvage, execute bool
	var from, check string
	flags := cmd.Flags()
	var plain []string
	flags.VisitAll(func(f *pflag.Flag) { plain = append(plain, f.Name) })
	flags.BoolVar(&repair, "repair", false, "repair the damage, if that is possible without loss; the broker may be running")
	flags.StringVar(&from, "from", "", "with --repair, the `LOCATION` of the backup to repair from")
	flags.BoolVar(&salvage, "salvage", false, "show what would be lost by keeping only the undamaged data")
	flags.BoolVar(&execute, "execute", false, "with --salvage, discard the damaged data, which cannot be undone")
	flags.StringVar(&check, "backup", "", "check the backup at `LOCATION` instead of the data directory")
	open := storeFlags(cmd)
	cmd.MarkFlagsMutuallyExclusive("repair", "salvage", "backup")
	for _, name := range plain {
		cmd.MarkFlagsMutuallyExclusive("repair", "salvage", "backup", name)
	}
	cmd.Example += `
  spoor verify --backup /mnt/backup/spoor
  spoor verify --repair --from /mnt/backup/spoor`

	verify := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var store backup.Store
		switch {
		case execute && !salvage:
			return usagef("--execute needs --salvage")
		case flags.Changed("from") && !repair:
			return usagef("--from needs --repair; to check a backup, use --backup")
		case flags.Changed("from"):
			store, err = open("from", from)
		case flags.Changed("backup"):
			store, err = open("backup", check)
		case flags.Changed("s3-endpoint") || flags.Changed("s3-region"):
			return usagef("name the bucket with --from or --backup")
		case !repair && !salvage:
			return verify(cmd, args)
		}
		if err != nil {
			return err
		}
		return withBackupOptions(cmd, func(ctx context.Context, o backup.Options) error {
			switch {
			case repair:
				return g.repair(ctx, cmd, store, o)
			case salvage:
				return g.salvage(ctx, cmd, execute, o)
			}
			return g.checkBackup(ctx, bufio.NewWriter(cmd.OutOrStdout()), store, o)
		})
	}
}

func (g *globals) checkBackup(ctx context.Context, out *bufio.Writer, store backup.Store, o backup.Options) error {
	v, err := backup.Check(ctx, store, o)
	if err != nil {
		return err
	}
	if !g.json {
		v.Index = "" // a backup has none
	}
	err = cmp.Or(printResult(g, out, v, printVerification), out.Flush())
	if !v.OK {
		return backup.ErrDamaged
	}
	return err
}

func (g *globals) repair(ctx context.Context, cmd *cobra.Command, store backup.Store, o backup.Options) error {
	r, err := api.Repair(ctx, g.data, store, o, api.Options{LockTimeout: brokerWait, Operator: o.Operator})
	left := errors.Is(err, backup.ErrDamageLeft)
	if left {
		err = errors.Join(err, g.report(cmd, r, "Repaired %s, and %d more could not be.", plural(uint64(len(r.Files)), "file"), len(r.Left)))
	}
	switch {
	case store == nil && (left || errors.Is(err, backup.ErrBeyondRepair)):
		return fmt.Errorf("%w; --from names a backup", err)
	case err != nil:
		return err
	case !r.Repaired:
		return g.report(cmd, r, "No damage found.")
	}
	if out := cmd.OutOrStdout(); !g.json {
		printDamagedFiles(out, r.Files)
		if r.IndexRemoved {
			fmt.Fprintln(out, "The index has been removed; the next start rebuilds it.")
		}
	}
	return g.report(cmd, r, "Repaired. Nothing is lost.")
}

func printDamagedFiles(out io.Writer, names []string) {
	for _, name := range names {
		fmt.Fprintln(out, "Damaged:", quote("log/"+name))
	}
}
