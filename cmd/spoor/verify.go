package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/recovery"
)

func verifyCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check the log and the index for damage",
		Long: `Check every checksum, every payload's hash and the hash chain. Also replay the log,
and check that the result agrees with the index. The exit status is 1 if there is
damage. A missing or outdated index is not damage, nor is an incomplete last write
(a torn tail) after a crash.

With --head it also fails if the log was rewritten or truncated after spoor head
signed that head, even if all checksums were recomputed. Heads older than the retained
history cannot be checked, and are only counted. If all heads are that old, it fails.`,
		Example: `  spoor verify --data /var/lib/spoor
  spoor verify --head heads.jsonl --public-key head.key.pub`,
		Args: onlyFlags,
	}
	readHeads := headFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		heads, err := readHeads()
		if err != nil {
			return err
		}
		return g.withSource(cmd, func(ctx context.Context, source api.Source, out *bufio.Writer) error {
			v, err := source.Verify(ctx, heads...)
			if err != nil {
				return err
			}
			err = printResult(g, out, v, printVerification)
			switch {
			case len(v.Problems) > 0:
				return errors.New("the data directory is damaged")
			case !v.OK:
				return errors.New("no head could be checked, since all are older than the history; give a later one, or check these against a restored backup")
			}
			return err
		})
	}
	addRepairFlags(cmd, g)
	return cmd
}

func printVerification(out io.Writer, v *recovery.Verification) {
	rows := fields{{"Read", fmt.Sprintf("%s and %s in %s", plural(v.Records, "record"), plural(v.Payloads, "payload"), plural(v.Blocks, "block"))}}
	rows.add("Chain", v.Chain)
	rows.add("Digest", v.Digest)
	if v.Base > 0 {
		reason := ifElse(v.BaseReason == "", "", " ("+v.BaseReason+")")
		rows.add("Begins", fmt.Sprintf("after record %d; retention has removed what came before%s", v.Base, reason))
	}
	if v.PayloadsGone > 0 {
		rows.add("Gone", plural(v.PayloadsGone, "payload")+", erased or removed by retention")
	}
	if v.Heads > 0 {
		rows.add("Heads", "the chain agrees with "+plural(uint64(v.Heads), "signed head"))
	}
	if v.HeadsUnchecked > 0 {
		rows.add("Unchecked", fmt.Sprintf("%s older than the history, the latest signed %s", plural(uint64(v.HeadsUnchecked), "head"), localTime(v.LastUnchecked)))
	}
	switch v.Index {
	case "agrees":
		rows.add("Index", fmt.Sprintf("agrees with the log at record %d", v.IndexRecord))
	case "missing":
		rows.add("Index", "missing; the next start rebuilds it")
	default:
		rows.add("Index", v.Index)
	}
	if v.TornBytes > 0 {
		rows.add("Torn tail", plural(uint64(v.TornBytes), "byte")+", which the next start cuts off and keeps aside")
	}
	printTable(out, append(rows, nil))
	for _, p := range v.Problems {
		fmt.Fprintln(out, "DAMAGE:", printable(p.Message))
	}
	if len(v.Problems) == 0 {
		fmt.Fprintln(out, "No damage found.")
	}
}
