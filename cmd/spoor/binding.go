package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
)

func bindingCommand(g *globals) *cobra.Command {
	return commandGroup("binding", "List, declare and delete bindings", "  spoor binding list\n  spoor binding declare shop --queue orders --routing-key 'order.*'",
		bindingListCommand(g), bindingDeclareCommand(g), bindingDeleteCommand(g))
}

type bindingItem struct {
	VHost, Source, Destination string
	DestinationType            string `json:"destination_type"`
	RoutingKey                 string `json:"routing_key"`
	PropertiesKey              string `json:"properties_key"`
	Arguments                  map[string]any
}

func bindingListCommand(g *globals) *cobra.Command {
	return managementList[bindingItem]{
		path: listPath("bindings"), none: "There are no bindings.",
		headings: []string{"VHOST", "SOURCE", "KEY", "TO", "DESTINATION", "ARGUMENTS"},
		cells: func(b *bindingItem) []string {
			return []string{b.VHost, cmp.Or(b.Source, replay.DefaultExchange), quote(b.RoutingKey), b.DestinationType, b.Destination, formatPairs(b.Arguments)}
		},
	}.command(g, &cobra.Command{Use: "list", Short: "List the bindings", Example: "  spoor binding list --filter orders"})
}

// bindingFlags identify a binding from the exchange that a command's argument names.
type bindingFlags struct {
	vhost, queue, exchange, key *string
	arguments                   pairsFlag
}

func addBindingFlags(cmd *cobra.Command) *bindingFlags {
	return &bindingFlags{
		vhost:     vhostFlag(cmd),
		queue:     cmd.Flags().String("queue", "", "the destination, if it is the queue with this `name`"),
		exchange:  cmd.Flags().String("exchange", "", "the destination, if it is the exchange with this `name`"),
		key:       cmd.Flags().String("routing-key", "", "the binding's `key`"),
		arguments: addPairsFlag(cmd, "arg", "an argument"),
	}
}

// subject has the path of all bindings between the two ends.
func (f *bindingFlags) subject(source string) (subject, error) {
	if (*f.queue == "") == (*f.exchange == "") {
		return subject{}, usagef("give the destination with either --queue or --exchange")
	}
	kind, destination := ifElse(*f.queue != "", "queue", "exchange"), *f.queue+*f.exchange
	label := fmt.Sprintf("binding from %s to %s %s with the key %s", quote(source), kind, queueName(*f.vhost, destination), quote(*f.key))
	if len(f.arguments) > 0 {
		label += " and the arguments " + f.arguments.String()
	}
	return subject{label, []string{"bindings", *f.vhost, "e", source, kind[:1], destination}, map[string]any{
		"vhost": *f.vhost, "source": source, "destination": destination, "destination_type": kind, "routing_key": *f.key, "arguments": f.arguments,
	}}, nil
}

func bindingDeclareCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "declare SOURCE (--queue NAME | --exchange NAME)", Short: "Bind a queue or an exchange to the exchange SOURCE",
		Example: `  spoor binding declare shop --queue orders --routing-key 'order.*'
  spoor binding declare amq.headers --queue swiss --arg x-match=all --arg country=CH`,
		Args: nonEmptyName,
	}
	f := addBindingFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := f.subject(args[0])
		if err != nil {
			return err
		}
		return g.manage(cmd, func(m *manager) error {
			body := map[string]any{"routing_key": *f.key, "arguments": f.arguments}
			if _, err := m.call(s, api.ManagementRequest{Method: http.MethodPost, Body: body}, nil); err != nil {
				return err
			}
			return m.print(s, []string{"Declared the " + s.label + "."})
		})
	}
	return cmd
}

func bindingDeleteCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete SOURCE (--queue NAME | --exchange NAME)", Short: "Delete a binding from the exchange SOURCE",
		Long: `Delete the binding with exactly this key and these arguments. An auto-delete exchange
goes with its last binding. Without --execute, only show how much that is.`,
		Example: "  spoor binding delete shop --queue orders --routing-key 'order.*' --execute", Args: nonEmptyName,
	}
	f, execute := addBindingFlags(cmd), executeFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := f.subject(args[0])
		if err != nil {
			return err
		}
		return g.manage(cmd, func(m *manager) error {
			var between []bindingItem
			if _, err := m.call(s, api.ManagementRequest{Method: http.MethodGet}, &between); err != nil {
				return err
			}
			i := slices.IndexFunc(between, f.identifies)
			if i < 0 {
				return fmt.Errorf("there is no %s; see spoor binding list", s.label)
			}
			s.path = append(s.path, between[i].PropertiesKey)
			return m.remove(removal{subject: s, verb: "delete the", done: "Deleted the"}, *execute)
		})
	}
	return cmd
}

// identifies compares the arguments as JSON, since a client may have bound with a type that a flag cannot give.
func (f *bindingFlags) identifies(b bindingItem) bool {
	wanted := map[string]any{}
	for name, value := range f.arguments {
		var text string
		if raw, ok := value.(json.RawMessage); ok && json.Unmarshal(raw, &text) == nil {
			value = text
		}
		wanted[name] = value
	}
	return b.RoutingKey == *f.key && formatPairs(b.Arguments) == formatPairs(wanted)
}
