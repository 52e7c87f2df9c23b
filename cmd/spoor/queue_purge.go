package main

import (
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"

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
		s.fields["undo_command"], lines = undo, append(lines, "To undo it:", "  "+undo)
	}
	return m.print(s, lines, p, executed{true})
}

// undoCommand returns the command line of a replay on the same broker. It has no password.
func (g *globals) undoCommand(parameters map[string]string) string {
	words := []string{"spoor", "replay"}
	if server, err := url.Parse(g.server); g.server != "" && err == nil {
		if server.User != nil {
			server.User = url.User(server.User.Username())
		}
		words = append(words, "--server", shellWord(server.String()))
	} else if dir, err := filepath.Abs(g.data); err == nil {
		words = append(words, "--data", shellWord(dir))
	}
	for _, name := range []string{"vhost", "queue", "type", "since", "until", "to"} {
		words = append(words, "--"+name, shellWord(parameters[name]))
	}
	return strings.Join(append(words, "--execute"), " ")
}

var plainWord = regexp.MustCompile(`^[\w@%+:,./-]+$`)

// shellWord quotes text for a shell. Text that a terminal must not get as it is uses the escapes of $'…'.
func shellWord(text string) string {
	switch {
	case plainWord.MatchString(text):
		return text
	case printable(text) == text:
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	word := []byte("$'")
	for _, b := range []byte(text) {
		word = fmt.Appendf(word, `\x%02x`, b)
	}
	return string(word) + "'"
}
