package main

import (
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/broker"
)

func executeFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("execute", false, "carry out the plan")
}

const onlyThePlan = "This is only the plan. Add --execute to carry it out."

type executed struct {
	Executed bool `json:"executed"`
}

// impact asks how much a DELETE of s would destroy.
func (m *manager) impact(s subject, result any) error {
	_, err := m.call(s, api.ManagementRequest{Method: http.MethodGet, Path: slices.Concat([]string{"impact"}, s.path)}, result)
	return err
}

// A removal deletes a queue, an exchange or a binding, or closes connections.
type removal struct {
	subject
	// verb and done begin the plan and the result.
	verb, done string
	// unacked says what becomes of the unacked messages.
	unacked string
	// request has the query and the header of the DELETE.
	request api.ManagementRequest
}

// remove prints how much r destroys, and carries it out if execute is set.
func (m *manager) remove(r removal, execute bool) error {
	var impact broker.Impact
	if err := m.impact(r.subject, &impact); err != nil {
		return err
	}
	lines := append([]string{ifElse(execute, r.done, "Plan: "+r.verb) + " " + r.label + "."}, describeImpact(&impact, r.unacked)...)
	if r.request.Method = http.MethodDelete; !execute {
		lines = append(lines, onlyThePlan)
	} else if _, err := m.call(r.subject, r.request, nil); err != nil {
		return err
	}
	return m.print(r.subject, lines, impact, executed{execute})
}

// describeImpact returns a line for each kind of loss. unacked says what becomes of the unacked messages.
func describeImpact(i *broker.Impact, unacked string) []string {
	removed := formatCount(i.Messages())
	if i.Messages() > 0 {
		removed += " (" + joinCounts(func(n uint64, state string) string { return formatCount(n) + " " + state },
			[]string{"ready", "waiting to retry", "parked", "delayed"}, i.Ready, i.Waiting, i.Parked, i.Delayed) + ")"
	} else if i.Queues == 0 && i.Bindings+i.Connections > 0 {
		// Nobody expects a binding or a connection to take messages with it.
		removed = ""
	}
	var lines []string
	for _, line := range [][2]string{
		{"Messages removed", removed},
		{"Unacked messages", ifElse(i.Unacked > 0, formatCount(i.Unacked)+" ("+unacked+")", "")},
		{"Deleted", joinCounts(plural, []string{"queue", "exchange", "binding"}, i.Queues, i.Exchanges, i.Bindings)},
		{"Ended", joinCounts(plural, []string{"connection", "consumer"}, i.Connections, i.Consumers)},
	} {
		if line[1] != "" {
			lines = append(lines, "  "+line[0]+": "+line[1])
		}
	}
	return lines
}

// joinCounts lists the counts that are not 0.
func joinCounts(format func(uint64, string) string, names []string, counts ...uint64) string {
	var parts []string
	for i, n := range counts {
		if n > 0 {
			parts = append(parts, format(n, names[i]))
		}
	}
	return strings.Join(parts, ", ")
}

// deleteWithDryRun makes cmd delete the user or the virtual host that its argument names, and say how much went with it.
func (g *globals) deleteWithDryRun(cmd *cobra.Command, kind string, change func(name string) api.Change) *cobra.Command {
	dryRun := cmd.Flags().Bool("dry-run", false, "only show how much would be removed")
	cmd.Args, cmd.RunE = nonEmptyName, func(cmd *cobra.Command, args []string) error {
		s := subject{kind + " " + quote(args[0]), []string{kind + "s", args[0]}, map[string]any{"name": args[0]}}
		unacked := ifElse(kind == "user", "they go back to their queues", "they are removed too")
		var impact broker.Impact
		err := g.manage(cmd, func(m *manager) error {
			if err := m.impact(s, &impact); err != nil || !*dryRun {
				return err
			}
			return m.print(s, append([]string{"Plan: delete " + s.label + "."}, describeImpact(&impact, unacked)...), impact, executed{})
		})
		if *dryRun {
			return err
		}
		// An older broker cannot say how much, and can delete all the same. Any other error recurs here.
		if err := g.change(cmd, change(args[0]), "Deleted %s.", s.label); err != nil || g.json || impact.Queues+impact.Connections == 0 {
			return err
		}
		cmd.Println(strings.Join(describeImpact(&impact, unacked), "\n"))
		return nil
	}
	return cmd
}
