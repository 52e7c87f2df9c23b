package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/api/definitions"
)

func definitionsCommand(g *globals) *cobra.Command {
	cmd := group("definitions", "Import and export users, rights, policies and topology, in RabbitMQ's format",
		"  spoor definitions import rabbitmq.json\n  spoor definitions export > definitions.json", importCommand(g), exportCommand(g))
	cmd.RunE = func(*cobra.Command, []string) error { return usagef("say whether to import or to export") }
	return cmd
}

func importCommand(g *globals) *cobra.Command {
	var how definitions.Options
	cmd := &cobra.Command{
		Use: "import FILE", Short: "Add a file's definitions: all of them, or none",
		Long: `Add a file's definitions to a running or a stopped broker: all of them, or none.
Users, permissions, policies and limits replace those of the same name. Nothing
is deleted, and what is so already is left alone. FILE may be - for standard input.
A new data directory gets only the file's users, if it has any, and no guest.`,
		Example: `  spoor definitions import rabbitmq.json --dry-run
  spoor definitions import billing.json --vhost billing
  spoor definitions import rabbitmq.json --server https://ann@mq:15671`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name exactly one file")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := refuseEmptyVHost(cmd); err != nil {
				return err
			}
			data, err := readDefinitions(cmd, args[0])
			if err != nil {
				return err
			}
			how.Operator = operatorName()
			return attend(cmd, func(ctx context.Context, options api.Options, out *bufio.Writer) error {
				report, err := api.ImportDefinitions(ctx, g.data, g.withServer(options), data, how)
				if err != nil {
					return fmt.Errorf("%s: %w", args[0], err)
				}
				if g.json {
					return newJSONLines(out).write(report)
				}
				printImport(out, report)
				return nil
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&how.VHost, "vhost", "", "put the file's policies and topology into this virtual `host`, as for the export of a single one")
	flags.BoolVar(&how.SkipUnsupported, "skip-unsupported", false, "leave out shovels, federation and unknown policy keys, rather than refuse the file")
	flags.BoolVar(&how.DryRun, "dry-run", false, "check the file and say what would change")
	return cmd
}

// refuseEmptyVHost keeps an unset variable in a script from standing for the whole broker, users included.
func refuseEmptyVHost(cmd *cobra.Command) error {
	if f := cmd.Flags().Lookup("vhost"); f.Changed && f.Value.String() == "" {
		return usagef("--vhost is empty; give it a value, or leave it out")
	}
	return nil
}

// readDefinitions reads one byte more than is allowed, so that a file that is too large shows as such.
func readDefinitions(cmd *cobra.Command, path string) ([]byte, error) {
	in := cmd.InOrStdin()
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		in = f
	}
	return io.ReadAll(io.LimitReader(in, definitions.MaxSize+1))
}

func printImport(out io.Writer, report *definitions.Report) {
	for _, note := range report.Notes {
		fmt.Fprintln(out, "Note:", printable(note))
	}
	if report.DefaultGuest {
		fmt.Fprintln(out, "Note: the file has no user guest, and the broker's stays, with the password guest. Remove it with: spoor user delete guest")
	}
	var changes []string
	for _, kind := range []string{"vhosts", "users", "permissions", "policies", "parameters", "exchanges", "queues", "bindings"} {
		if n := report.Changes[kind]; n > 0 {
			changes = append(changes, kind+" "+grouped(uint64(n)))
		}
	}
	if len(changes) == 0 {
		fmt.Fprintln(out, "Nothing to change: the broker has all of these definitions.")
		return
	}
	fmt.Fprintf(out, "%s: %s.\n", either(report.Executed, "Added or changed", "Would add or change"), strings.Join(changes, ", "))
}

func exportCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "export", Short: "Print the definitions, password hashes included",
		Example: "  spoor definitions export > definitions.json\n  spoor definitions export --vhost billing",
		Args:    onlyFlags,
	}
	vhost := cmd.Flags().String("vhost", "", "print only this virtual `host`'s policies and topology")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := refuseEmptyVHost(cmd); err != nil {
			return err
		}
		return unlessPipeClosed(attend(cmd, func(ctx context.Context, options api.Options, out *bufio.Writer) error {
			text, err := api.ExportDefinitions(ctx, g.data, g.withServer(options), *vhost)
			if err != nil {
				return err
			}
			if g.json {
				return newJSONLines(out).write(text)
			}
			var indented bytes.Buffer
			if err := json.Indent(&indented, text, "", "  "); err != nil {
				return err
			}
			for line := range bytes.Lines(append(indented.Bytes(), '\n')) {
				_, _ = out.Write(escapeJSON(line))
			}
			return nil
		}))
	}
	return cmd
}
