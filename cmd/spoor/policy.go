package main

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/api/rabbitmq"
	"github.com/spoormq/spoor/internal/broker"
)

// maxMatchesInPlan limits how many queues and exchanges the text of a plan lists.
const maxMatchesInPlan = 50

// policyFlags are common to the policy commands.
type policyFlags struct{ operator bool }

func (f *policyFlags) route() string { return ifElse(f.operator, "operator-policies", "policies") }

func (f *policyFlags) subject(vhost, name string) subject {
	return namedSubject(ifElse(f.operator, "operator policy", "policy"), f.route(), vhost, name)
}

func policyCommand(g *globals) *cobra.Command {
	f := &policyFlags{}
	cmd := commandGroup("policy", "List, declare and delete policies, and show what they match", "  spoor policy list\n  spoor policy matches limits",
		policyListCommand(g, f), policyMatchesCommand(g, f), policyDeclareCommand(g, f), policyDeleteCommand(g, f))
	cmd.PersistentFlags().BoolVar(&f.operator, "operator", false, "act on operator policies")
	return cmd
}

type policyItem struct {
	VHost, Name string
	broker.PolicyValue
}

func policyListCommand(g *globals, f *policyFlags) *cobra.Command {
	return managementList[policyItem]{
		path: func(vhost string) []string { return listPath(f.route())(vhost) }, none: "There are no policies.",
		headings: []string{"VHOST", "POLICY", "PATTERN", "APPLY TO", "PRIORITY", "DEFINITION"},
		cells: func(p *policyItem) []string {
			return []string{p.VHost, p.Name, p.Pattern, p.ApplyTo, strconv.FormatInt(p.Priority, 10), formatPairs(p.Definition)}
		},
	}.command(g, &cobra.Command{Use: "list", Short: "List the policies", Example: "  spoor policy list\n  spoor policy list --operator"})
}

func policyMatchesCommand(g *globals, f *policyFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use: "matches NAME", Short: "List the queues and exchanges that a policy matches, and whether it applies",
		Example: "  spoor policy matches limits", Args: nonEmptyName,
	}
	vhost := vhostFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s := f.subject(*vhost, args[0])
		return ignoreClosedPipe(g.manage(cmd, func(m *manager) error {
			var matches rabbitmq.PolicyMatches
			if _, err := m.call(s, api.ManagementRequest{Method: http.MethodGet, Path: slices.Concat(s.path, []string{"matches"})}, &matches); err != nil {
				return err
			}
			if !g.json {
				return m.print(s, describeMatches(&matches, len(matches.Items)))
			}
			for _, item := range matches.Items {
				if err := newJSONLines(m.out).write(item); err != nil {
					return err
				}
			}
			return nil
		}))
	}
	return cmd
}

func policyDeclareCommand(g *globals, f *policyFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use: "declare NAME --pattern PATTERN --set KEY=VALUE", Aliases: []string{"set"}, Short: "Set or replace a policy",
		Long: `Set a policy, or replace all of the one of that name. It applies at once, and a limit
may remove messages. So without --execute, only show what it would apply to, what it
would lose to a policy of a higher priority, and how many messages are over a lower
max-length.`,
		Example: `  spoor policy declare limits --pattern '^orders\.' --set max-length=10000
  spoor policy declare limits --pattern '^orders\.' --set max-length=10000 --execute`,
		Args: nonEmptyName,
	}
	v := broker.PolicyValue{Definition: addPairsFlag(cmd, "set", "a key of the definition")}
	vhost, execute := vhostFlag(cmd), executeFlag(cmd)
	cmd.Flags().StringVar(&v.Pattern, "pattern", "", "a regular `expression`, which matches anywhere in a name unless anchored")
	cmd.Flags().StringVar(&v.ApplyTo, "apply-to", "all", "the `kind` of object: all, queues, classic_queues, quorum_queues, streams or exchanges")
	cmd.Flags().Int64Var(&v.Priority, "priority", 0, "of the policies that match, only the one of the highest priority applies")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if v.Pattern == "" || len(v.Definition) == 0 {
			return usagef("give --pattern ('.*' matches every name), and at least one --set")
		}
		if err := rejectEmpty(cmd, "apply-to"); err != nil {
			return err
		}
		s := f.subject(*vhost, args[0])
		return g.manage(cmd, func(m *manager) error {
			var matches rabbitmq.PolicyMatches
			preview := api.ManagementRequest{Method: http.MethodPost, Path: slices.Concat(s.path, []string{"preview"}), Body: v, ReadOnly: true}
			if _, err := m.call(s, preview, &matches); err != nil {
				return err
			}
			return m.changePolicy(s, ifElse(*execute, "Set", "Plan: set"), &matches, api.ManagementRequest{Method: http.MethodPut, Body: v}, *execute)
		})
	}
	return cmd
}

func policyDeleteCommand(g *globals, f *policyFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete NAME", Short: "Delete a policy",
		Long: `Delete a policy. Without --execute, only show what it applies to, and which policy
would take its place.`,
		Example: "  spoor policy delete limits\n  spoor policy delete limits --execute", Args: nonEmptyName,
	}
	vhost, execute := vhostFlag(cmd), executeFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s := f.subject(*vhost, args[0])
		return g.manage(cmd, func(m *manager) error {
			var matches rabbitmq.PolicyMatches
			if err := m.impact(s, &matches); err != nil {
				return err
			}
			return m.changePolicy(s, ifElse(*execute, "Deleted", "Plan: delete"), &matches, api.ManagementRequest{Method: http.MethodDelete}, *execute)
		})
	}
	return cmd
}

// changePolicy prints the effect of a request, and sends it if execute is set.
func (m *manager) changePolicy(s subject, verb string, matches *rabbitmq.PolicyMatches, request api.ManagementRequest, execute bool) error {
	lines := append([]string{verb + " " + s.label + "."}, describeMatches(matches, maxMatchesInPlan)...)
	if !execute {
		lines = append(lines, onlyThePlan)
	} else if _, err := m.call(s, request, nil); err != nil {
		return err
	}
	return m.print(s, lines, matches, executed{execute})
}

// describeMatches returns the lines of a table of up to limit items, and the totals.
func describeMatches(all *rabbitmq.PolicyMatches, limit int) []string {
	if len(all.Items) == 0 {
		return []string{"No queue or exchange is affected."}
	}
	rows := [][]string{{"KIND", "NAME", "EFFECT"}}
	for _, m := range all.Items[:min(limit, len(all.Items))] {
		rows = append(rows, cleanCells([]string{m.Kind, m.Name, describeMatch(&m)}))
	}
	var text strings.Builder
	printTable(&text, rows)
	if more := len(all.Items) - limit; more > 0 {
		fmt.Fprintf(&text, "… and %s more; --json lists all\n", formatCount(uint64(more)))
	}
	fmt.Fprintf(&text, "In all: %s.", joinCounts(func(n uint64, status string) string { return fmt.Sprintf(status, formatCount(n)) },
		[]string{"applies to %s", "outranked on %s", "skips %s", "no longer applies to %s"}, all.Applies, all.Outranked, all.Skipped, all.Released))
	if all.Dropped > 0 {
		fmt.Fprintf(&text, " Dropped or dead-lettered at once: %s.", plural(all.Dropped, "message"))
	}
	return strings.Split(text.String(), "\n")
}

func describeMatch(m *broker.PolicyMatch) (effect string) {
	switch m.Status {
	case broker.MatchApplies:
		effect = "applies" + ifElse(m.Current != "" && m.Current != m.Next, " in place of "+quote(m.Current), "")
	case broker.MatchOutranked:
		effect = "outranked by " + quote(m.Next)
	case broker.MatchSkipped:
		effect = "skipped, as its type of queue has no " + strings.Join(m.ForeignKeys, ", ")
	default:
		effect = "no longer applies; " + ifElse(m.Next == "", "no policy", quote(m.Next)) + " does"
	}
	return effect + ifElse(m.Dropped > 0, "; "+plural(m.Dropped, "message")+" over max-length", "")
}
