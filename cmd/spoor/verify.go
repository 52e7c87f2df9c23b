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
			err = g.write(v, out, func() error { return printVerification(out, v) })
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

func printVerification(out io.Writer, v *recovery.Verification) error {
	rows := [][]string{
		{"Read", fmt.Sprintf("%s and %s in %s", plural(v.Records, "record"), plural(v.Payloads, "payload"), plural(v.Blocks, "block"))},
	}
	if v.Chain != "" {
		rows = append(rows, []string{"Chain", printable(v.Chain)})
	}
	if v.Digest != "" {
		rows = append(rows, []string{"Digest", printable(v.Digest)})
	}
	if v.Base > 0 {
		reason := ""
		if v.BaseReason != "" {
			reason = " (" + printable(v.BaseReason) + ")"
		}
		rows = append(rows, []string{"Begins", fmt.Sprintf("after record %d; retention has removed what came before%s", v.Base, reason)})
	}
	if v.PayloadsGone > 0 {
		rows = append(rows, []string{"Gone", plural(v.PayloadsGone, "payload") + ", erased or removed by retention"})
	}
	if v.Heads > 0 {
		rows = append(rows, []string{"Heads", "the chain agrees with " + plural(uint64(v.Heads), "signed head")})
	}
	if v.HeadsUnchecked > 0 {
		rows = append(rows, []string{"Unchecked", fmt.Sprintf("%s older than the history, the latest signed %s",
			plural(uint64(v.HeadsUnchecked), "head"), localTime(v.LastUnchecked))})
	}
	index := printable(v.Index)
	switch v.Index {
	case "agrees":
		index = fmt.Sprintf("agrees with the log at record %d", v.IndexRecord)
	case "missing":
		index = "missing; the next start rebuilds it"
	}
	if index != "" {
		rows = append(rows, []string{"Index", index})
	}
	if v.TornBytes > 0 {
		rows = append(rows, []string{"Torn tail", plural(uint64(v.TornBytes), "byte") + ", which the next start cuts off and keeps aside"})
	}
	if err := printTable(out, append(rows, nil)); err != nil {
		return err
	}
	for _, p := range v.Problems {
		fmt.Fprintln(out, "DAMAGE:", printable(p.Message))
	}
	if len(v.Problems) == 0 {
		fmt.Fprintln(out, "No damage found.")
	}
	return nil
}
