package main

import (
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/api/rabbitmq"
	"github.com/spoormq/spoor/internal/broker"
)

func queuePurgeCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "purge NAME", Short: "Remove a queue's messages, and show how to undo that",
		Long: `Remove a queue's messages that are Ready, wait to retry or are parked. Unacked ones
stay with their consumers. Without --execute, only show how many there are.

Afterwards, print the spoor replay command that puts copies of exactly those messages
back, for as long as history keeps them. The copies are Ready, and go to the back of
the queue.`,
		Example: "  spoor queue purge jobs\n  spoor queue purge jobs --execute", Args: nonEmptyName,
	}
	vhost, execute := vhostFlag(cmd), executeFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return g.manage(cmd, func(m *manager) error { return m.purge(queueSubject(*vhost, args[0]), *execute) })
	}
	return cmd
}

func (m *manager) purge(s subject, execute bool) error {
	const unacked = "they stay with their consumers"
	s.path = append(s.path, "contents")
	// The plan comes first even with --execute, so that a refusal starts no engine on a stopped directory.
	var i broker.Impact
	if err := m.impact(s, &i); err != nil {
		return err
	}
	type counts struct {
		Messages uint64 `json:"messages"`
		Ready    uint64 `json:"ready"`
		Waiting  uint64 `json:"waiting"`
		Parked   uint64 `json:"parked"`
		Unacked  uint64 `json:"unacked"`
	}
	if !execute {
		lines := append([]string{"Plan: purge " + s.label + "."}, describeImpact(&i, unacked)...)
		return m.print(s, append(lines, onlyThePlan), counts{i.Messages(), i.Ready, i.Waiting, i.Parked, i.Unacked}, executed{})
	}
	var p rabbitmq.Purge
	if _, err := m.call(s, api.ManagementRequest{Method: http.MethodDelete, Query: url.Values{"report": {"true"}}}, &p); err != nil {
		return err
	}
	i = broker.Impact{Ready: p.Ready, Waiting: p.Waiting, Parked: p.Parked, Unacked: p.Unacked}
	lines := append([]string{fmt.Sprintf("Purged %s in record %d.", s.label, p.Record)}, describeImpact(&i, unacked)...)
	if p.Undo != nil {
		undo := m.g.undoCommand(p.Undo)
		s.fields["undo_command"], lines = undo, append(lines, "To undo it, while history keeps the messages:", "  "+undo)
	}
	return m.print(s, lines, p, executed{true})
}
