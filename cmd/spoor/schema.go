package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/codec"
	"github.com/spoormq/spoor/replay"
)

func schemaCommand(g *globals) *cobra.Command {
	return commandGroup("schema", "Manage the Protobuf schemas with which bodies are shown and searched",
		"  spoor schema add shop.pb --exchange orders=shop.Order\n  spoor schema list",
		schemaAddCommand(g), schemaListCommand(g), schemaDeleteCommand(g))
}

func schemaAddCommand(g *globals) *cobra.Command {
	var s api.NewSchema
	cmd := &cobra.Command{
		Use: "add [NAME] FILE", Short: "Store a Protobuf descriptor set, or replace the one of that name",
		Long: `Store a descriptor set in the log, so that show, searches, expressions and the console
decode the virtual host's Protobuf bodies, those already published too. NAME is by
default the file's name without its extension.

A message's type is the one in its content-type, as in "application/x-protobuf;
proto=shop.Order", or else in its type property. For messages that name none, give it
by routing key, by exchange or as a default, which are tried in that order.`,
		Example: `  protoc --include_imports --descriptor_set_out=shop.pb shop.proto
  spoor schema add shop.pb
  spoor schema add shop.pb --routing-key 'refund.#=shop.Refund' --exchange orders=shop.Order`,
		Args: func(cmd *cobra.Command, args []string) error {
			return exactArgs(min(max(len(args), 1), 2), "the descriptor set's file, after the schema's name if that is to differ")(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if err := rejectEmpty(cmd, "vhost", "default-type"); err != nil {
				return err
			}
			path := args[len(args)-1]
			s.Name = ifElse(len(args) == 2, args[0], strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)))
			if s.DescriptorSet, err = readDescriptorSet(path); err != nil {
				return err
			}
			s.Operator = operatorName()
			return g.withSource(cmd, func(ctx context.Context, source api.Source, _ *bufio.Writer) error {
				added, err := source.AddSchema(ctx, s)
				if err != nil {
					return err
				}
				return g.report(cmd, added, "%s schema %s in vhost %s, with %s: %s.", ifElse(added.Replaced, "Replaced", "Added"),
					quote(added.Name), quote(added.VHost), plural(uint64(len(added.Types)), "message type"), someTypes(added.Types))
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&s.VHost, "vhost", "/", "the virtual `host` whose messages it describes")
	flags.StringArrayVar(&s.RoutingKeys, "routing-key", nil, "`PATTERN=TYPE`: the type of messages whose routing key matches a topic pattern; repeatable")
	flags.StringArrayVar(&s.Exchanges, "exchange", nil, "`NAME=TYPE`: the type of messages that are published to an exchange; repeatable")
	flags.StringVar(&s.DefaultType, "default-type", "", "the `type` of all other messages that name none")
	return cmd
}

// readDescriptorSet reads enough of a file to tell that it is too large.
func readDescriptorSet(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, codec.MaxDescriptorFile+1))
}

func someTypes(types []string) string {
	const shown = 3
	if len(types) <= shown {
		return strings.Join(types, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(types[:shown], ", "), len(types)-shown)
}

func listSchemas(ctx context.Context, source api.Source, vhost string) (all []replay.Schema, err error) {
	err = source.Schemas(ctx, vhost, func(s replay.Schema) error {
		all = append(all, s)
		return nil
	})
	return all, err
}

func schemaListCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the schemas, with their types and mappings", Example: "  spoor schema list --json", Args: onlyFlags}
	vhost := cmd.Flags().String("vhost", "", "only those of this virtual `host`")
	l := &lister[replay.Schema]{g: g, none: "There are no schemas. Add one with: spoor schema add FILE"}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := rejectEmpty(cmd, "vhost"); err != nil {
			return err
		}
		return l.list(cmd, func(ctx context.Context, source api.Source) error {
			all, err := listSchemas(ctx, source, *vhost)
			if err != nil {
				return err
			}
			return l.printAll(all, []string{"VHOST", "NAME", "TYPES", "MAPPINGS"}, func(s *replay.Schema) []string {
				return []string{quote(s.VHost), quote(s.Name), someTypes(s.Types), mappingsText(s.Mappings)}
			})
		})
	}
	return cmd
}

func mappingsText(mappings []codec.Mapping) string {
	var all []string
	for _, m := range mappings {
		switch {
		case m.RoutingKey != "":
			all = append(all, "key "+quote(m.RoutingKey)+" = "+m.Type)
		case m.Exchange != "":
			all = append(all, "exchange "+quote(m.Exchange)+" = "+m.Type)
		default:
			all = append(all, "default = "+m.Type)
		}
	}
	return strings.Join(all, ", ")
}

func schemaDeleteCommand(g *globals) *cobra.Command {
	var s api.SchemaChange
	cmd := &cobra.Command{
		Use: "delete NAME", Short: "Delete a schema",
		Long: `Delete a schema. No message changes, but bodies of its types can no longer be decoded.
Without --execute, only show the plan.`,
		Example: "  spoor schema delete shop --execute", Args: oneName,
	}
	cmd.Flags().StringVar(&s.VHost, "vhost", "/", "the schema's virtual `host`")
	execute := cmd.Flags().Bool("execute", false, "carry out the plan")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := rejectEmpty(cmd, "vhost"); err != nil {
			return err
		}
		s.Name, s.Operator = args[0], operatorName()
		return g.withSource(cmd, func(ctx context.Context, source api.Source, _ *bufio.Writer) error {
			all, err := listSchemas(ctx, source, s.VHost)
			if err != nil {
				return err
			}
			i := slices.IndexFunc(all, func(stored replay.Schema) bool { return stored.Name == s.Name })
			if i < 0 {
				return fmt.Errorf("vhost %q has no schema %q; spoor schema list shows them all", s.VHost, s.Name)
			}
			result := struct {
				replay.Schema
				Executed bool `json:"executed"`
			}{all[i], *execute}
			if !*execute {
				return g.report(cmd, result, "Schema %s decodes %s. This is only the plan. Add --execute to delete it.", quote(s.Name), someTypes(result.Types))
			}
			if err := source.DeleteSchema(ctx, s); err != nil {
				return err
			}
			return g.report(cmd, result, "Deleted schema %s in vhost %s.", quote(s.Name), quote(s.VHost))
		})
	}
	return cmd
}
