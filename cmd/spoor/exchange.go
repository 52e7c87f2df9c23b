package main

import (
	"cmp"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
)

func exchangeCommand(g *globals) *cobra.Command {
	return commandGroup("exchange", "List, declare and delete exchanges", "  spoor exchange list\n  spoor exchange declare shop --type topic",
		exchangeListCommand(g), exchangeDeclareCommand(g), exchangeDeleteCommand(g))
}

type exchangeItem struct {
	VHost, Name, Type, Policy string
	Durable, Internal         bool
	AutoDelete                bool   `json:"auto_delete"`
	Delayed                   uint64 `json:"messages_delayed"`
}

func exchangeListCommand(g *globals) *cobra.Command {
	return managementList[exchangeItem]{
		path: listPath("exchanges"), none: "There are no exchanges.",
		headings: []string{"VHOST", "EXCHANGE", "TYPE", "DELAYED", "POLICY", "FLAGS"},
		cells: func(x *exchangeItem) []string {
			return []string{
				x.VHost, cmp.Or(x.Name, replay.DefaultExchange), x.Type, formatCount(x.Delayed), x.Policy,
				setFlags([]string{"durable", "auto-delete", "internal"}, x.Durable, x.AutoDelete, x.Internal),
			}
		},
	}.command(g, &cobra.Command{Use: "list", Short: "List the exchanges", Example: "  spoor exchange list --vhost billing"})
}

func exchangeDeclareCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "declare NAME", Short: "Declare an exchange, unless it exists with the same settings",
		Example: "  spoor exchange declare shop --type topic --arg alternate-exchange=unrouted", Args: nonEmptyName,
	}
	vhost, arguments := vhostFlag(cmd), addPairsFlag(cmd, "arg", "an argument")
	kind := cmd.Flags().String("type", "direct", "the exchange's `type`, such as direct, fanout, topic or headers")
	durable := cmd.Flags().Bool("durable", true, "keep the exchange when the broker restarts")
	autoDelete := cmd.Flags().Bool("auto-delete", false, "delete the exchange when its last binding is removed")
	internal := cmd.Flags().Bool("internal", false, "take messages only from other exchanges")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := cmp.Or(rejectEmpty(cmd, "type"), g.checkDurable(*durable)); err != nil {
			return err
		}
		return g.manage(cmd, func(m *manager) error {
			return m.declare(namedSubject("exchange", "exchanges", *vhost, args[0]),
				map[string]any{"type": *kind, "durable": *durable, "auto_delete": *autoDelete, "internal": *internal, "arguments": arguments})
		})
	}
	return cmd
}

func exchangeDeleteCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete NAME", Short: "Delete an exchange with its bindings and delayed messages",
		Long: `Delete an exchange, the bindings from it and to it, and the messages that it delays.
Without --execute, only show how much that is.`,
		Example: "  spoor exchange delete shop\n  spoor exchange delete shop --execute", Args: nonEmptyName,
	}
	vhost, execute := vhostFlag(cmd), executeFlag(cmd)
	ifUnused := cmd.Flags().Bool("if-unused", false, "with --execute, fail if the exchange is the source of a binding")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return g.manage(cmd, func(m *manager) error {
			return m.remove(removal{
				subject: namedSubject("exchange", "exchanges", *vhost, args[0]), verb: "delete", done: "Deleted",
				request: api.ManagementRequest{Query: url.Values{"if-unused": {strconv.FormatBool(*ifUnused)}}},
			}, *execute)
		})
	}
	return cmd
}
