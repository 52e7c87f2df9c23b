package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
)

func connectionCommand(g *globals) *cobra.Command {
	return commandGroup("connection", "List clients' connections, find stuck consumers, and close connections",
		"  spoor connection list --filter stuck\n  spoor connection close 10.0.0.7:51234", connectionListCommand(g), connectionCloseCommand(g))
}

// holdFigures are those of a connection or a consumer.
type holdFigures struct {
	Unacked uint64 `json:"messages_unacknowledged"`
	Stats   struct {
		Acks struct{ Rate float64 } `json:"ack_details"`
	} `json:"message_stats"`
	LongestHold int64 `json:"longest_hold_ms"`
	Stuck       bool
}

var holdHeadings = []string{"UNACKED", "ACKS/S", "LONGEST HOLD", "STATE"}

func (h *holdFigures) cells(state string) []string {
	return []string{
		formatCount(h.Unacked), strconv.FormatFloat(h.Stats.Acks.Rate, 'f', 1, 64),
		ifElse(h.Unacked > 0, formatDuration(time.Duration(h.LongestHold)*time.Millisecond), ""), ifElse(h.Stuck, "STUCK", state),
	}
}

type connectionItem struct {
	Name, User, VHost, State string
	GivenName                string `json:"user_provided_name"`
	Channels                 uint64
	Consumers                uint64 `json:"consumer_count"`
	holdFigures
}

// clientAddress returns the client's end of a connection's name.
func clientAddress(name string) string {
	address, _, _ := strings.Cut(name, " -> ")
	return address
}

type consumerItem struct {
	Tag     string `json:"consumer_tag"`
	Queue   struct{ VHost, Name string }
	Channel struct {
		Connection string `json:"connection_name"`
		GivenName  string `json:"user_provided_name"`
	} `json:"channel_details"`
	Active bool
	holdFigures
}

func connectionListCommand(g *globals) *cobra.Command {
	connections := managementList[connectionItem]{
		path: func(vhost string) []string {
			return ifElse(vhost == "", []string{"connections"}, []string{"vhosts", vhost, "connections"})
		},
		live: true, none: "There are no connections that you may see.",
		headings: append([]string{"ADDRESS", "NAME", "USER", "VHOST", "CHANNELS", "CONSUMERS"}, holdHeadings...),
		cells: func(c *connectionItem) []string {
			return append([]string{clientAddress(c.Name), c.GivenName, c.User, c.VHost, formatCount(c.Channels), formatCount(c.Consumers)}, c.cells(c.State)...)
		},
	}
	consumers := managementList[consumerItem]{
		path: listPath("consumers"), live: true, none: "There are no consumers.",
		headings: append([]string{"ADDRESS", "NAME", "VHOST", "QUEUE", "CONSUMER"}, holdHeadings...),
		cells: func(c *consumerItem) []string {
			return append([]string{clientAddress(c.Channel.Connection), c.Channel.GivenName, c.Queue.VHost, c.Queue.Name, c.Tag},
				c.cells(ifElse(c.Active, "active", "waiting"))...)
		},
	}
	cmd := &cobra.Command{
		Use: "list", Short: "List the connections or their consumers, with what they hold",
		Long: `List the open connections, each with its unacked messages, its acks a second, and the
age of its oldest unacked message.

STUCK marks a consumer, and its connection, if it holds messages and has settled none
for 5 s while another consumer of its queue has, or else for 30 s. On a queue whose
work is slow, the limit is three times the longest recent wait for a settlement.`,
		Example: "  spoor connection list\n  spoor connection list --consumers --filter stuck", Args: onlyFlags,
	}
	addListFlags(cmd)
	byConsumer := cmd.Flags().Bool("consumers", false, "list each consumer instead")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return explainStopped(ifElse(*byConsumer, consumers.run, connections.run)(g, cmd))
	}
	return cmd
}

func explainStopped(err error) error {
	if errors.Is(err, api.ErrStopped) {
		return fmt.Errorf("%w, so it has no connections; spoor consumers and spoor postmortem show past ones", err)
	}
	return err
}

func connectionCloseCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "close (NAME | --user USER)", Short: "Close a connection, which requeues its unacked messages",
		Long: `Close the connection with this client address, or with this name that its client gave
it. Its unacked messages go back to their queues, and its exclusive queues are
deleted. Without --execute, only show how much that is.`,
		Example: "  spoor connection close 10.0.0.7:51234\n  spoor connection close billing-worker --reason 'it is stuck' --execute", Args: cobra.MaximumNArgs(1),
	}
	execute, user := executeFlag(cmd), cmd.Flags().String("user", "", "close all connections of the user with this `name`")
	reason := cmd.Flags().String("reason", "Closed by an operator", "a `text` for the client and the log")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if (len(args) == 0 || args[0] == "") == (*user == "") {
			return usagef("give either a connection's address or name, or --user")
		}
		if printable(*reason) != *reason {
			return usagef("--reason must be one line of printable text")
		}
		return explainStopped(g.manage(cmd, func(m *manager) error {
			m.ForStopped = nil
			s, err := m.findConnections(strings.Join(args, ""), *user)
			if err != nil {
				return err
			}
			return m.remove(removal{s, "close", "Closed", "they go back to their queues", api.ManagementRequest{Header: http.Header{"X-Reason": {*reason}}}}, *execute)
		}))
	}
	return cmd
}

// findConnections returns the subject for one connection, or for all of a user's.
func (m *manager) findConnections(name, user string) (subject, error) {
	var all []connectionItem
	list := api.ManagementRequest{Method: http.MethodGet, Path: []string{"connections"}, Query: url.Values{"filter": {name + user}}}
	if _, err := m.Call(m.ctx, list, &all); err != nil {
		return subject{}, err
	}
	if user != "" {
		if !slices.ContainsFunc(all, func(c connectionItem) bool { return c.User == user }) {
			return subject{}, fmt.Errorf("user %s has no connection", quote(user))
		}
		return subject{"the connections of user " + quote(user), []string{"connections", "username", user}, map[string]any{"user": user}}, nil
	}
	// An address comes first, since a client may give itself any name.
	found := slices.DeleteFunc(slices.Clone(all), func(c connectionItem) bool { return c.Name != name && clientAddress(c.Name) != name })
	if len(found) == 0 {
		found = slices.DeleteFunc(all, func(c connectionItem) bool { return c.GivenName != name })
	}
	switch len(found) {
	case 0:
		return subject{}, fmt.Errorf("no connection has the address or the name %s; see spoor connection list", quote(name))
	case 1:
		c := &found[0]
		label := "connection " + clientAddress(c.Name) + ifElse(c.GivenName == "", "", " ("+quote(c.GivenName)+")") + " of user " + quote(c.User)
		return subject{label, []string{"connections", c.Name}, map[string]any{"name": c.Name, "user": c.User}}, nil
	}
	return subject{}, fmt.Errorf("%d connections have the name %s; give the address of one, from spoor connection list", len(found), quote(name))
}
