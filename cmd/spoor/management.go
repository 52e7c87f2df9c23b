package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/api/rabbitmq"
)

// A manager sends one command's requests to the management API.
type manager struct {
	api.Management
	g   *globals
	ctx context.Context
	out *bufio.Writer
}

// manage calls f with a manager for the broker or data directory that the flags name.
func (g *globals) manage(cmd *cobra.Command, f func(*manager) error) error {
	if err := rejectEmpty(cmd, "vhost"); err != nil {
		return err
	}
	return g.withOutput(cmd, func(ctx context.Context, options api.Options, out *bufio.Writer) error {
		return f(&manager{api.Management{DataDir: g.data, Options: options, ForStopped: rabbitmq.ForStopped}, g, ctx, out})
	})
}

// A subject is a queue, an exchange, a binding, a policy or a connection.
type subject struct {
	// label is as a sentence names it, and path is its route.
	label string
	path  []string
	// fields identify it in JSON output.
	fields map[string]any
}

func namedSubject(kind, route, vhost, name string) subject {
	return subject{kind + " " + queueName(vhost, name), []string{route, vhost, name}, map[string]any{"vhost": vhost, "name": name}}
}

// call sends a request about s, which is at s's path unless it has another.
func (m *manager) call(s subject, request api.ManagementRequest, result any) (status int, err error) {
	if request.Path == nil {
		request.Path = s.path
	}
	if status, err = m.Call(m.ctx, request, result); errors.Is(err, api.ErrNoSuchObject) {
		err = fmt.Errorf("there is no %s", s.label)
	}
	return status, err
}

// print prints s's fields and those of the parts as one JSON object, or else the lines.
func (m *manager) print(s subject, lines []string, parts ...any) error {
	if !m.g.json {
		for _, line := range lines {
			fmt.Fprintln(m.out, printable(line))
		}
		return nil
	}
	all := map[string]json.RawMessage{}
	for _, part := range append(parts, s.fields) {
		text, err := json.Marshal(part)
		if err == nil {
			err = json.Unmarshal(text, &all)
		}
		if err != nil {
			return err
		}
	}
	return newJSONLines(m.out).write(all)
}

// declare creates a queue or an exchange, unless an equivalent one exists.
func (m *manager) declare(s subject, body any) error {
	status, err := m.call(s, api.ManagementRequest{Method: http.MethodPut, Body: body}, nil)
	if err != nil {
		return err
	}
	created := status == http.StatusCreated
	return m.print(s, []string{ifElse(created, "Declared "+s.label+".", "The "+s.label+" exists already, with these settings.")}, map[string]bool{"created": created})
}

// nonEmptyName is oneName for a name that goes into a path.
func nonEmptyName(cmd *cobra.Command, args []string) error {
	if len(args) == 1 && args[0] == "" {
		return errors.New("the name is empty")
	}
	return oneName(cmd, args)
}

func vhostFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("vhost", "/", "the virtual `host`")
}

// A pairsFlag is a repeated flag of name=value. A value is a number, a boolean or a quoted string if it is one in JSON, and
// otherwise text.
type pairsFlag map[string]any

func addPairsFlag(cmd *cobra.Command, name, what string) pairsFlag {
	pairs := pairsFlag{}
	cmd.Flags().Var(pairs, name, what+", as `name=value`; may be repeated. A number, true or false is text only in double quotes")
	return pairs
}

func (p pairsFlag) Set(text string) error {
	name, value, ok := strings.Cut(text, "=")
	if _, repeated := p[name]; repeated {
		return fmt.Errorf("%q is given twice", name)
	}
	if !ok || name == "" {
		return errors.New("give name=value")
	}
	if p[name] = value; json.Valid([]byte(value)) && !strings.ContainsAny(strings.TrimSpace(value)[:1], "[{n") {
		p[name] = json.RawMessage(value)
	}
	return nil
}

func (p pairsFlag) String() string { return formatPairs(p) }
func (pairsFlag) Type() string     { return "pairs" }

func formatPairs(pairs map[string]any) string {
	if len(pairs) == 0 {
		return ""
	}
	var text strings.Builder
	_ = newJSONLines(&text).write(pairs)
	return strings.TrimSpace(text.String())
}

// A managementList is a command that prints one of the API's lists, whose items decode to T.
type managementList[T any] struct {
	// path returns the route for a virtual host, or for all if that is empty.
	path     func(vhost string) []string
	none     string
	headings []string
	// cells need not escape the text.
	cells func(*T) []string
	// live means that the list needs a running broker.
	live bool
}

// listPath is the path of most lists.
func listPath(route string) func(string) []string {
	return func(vhost string) []string { return ifElse(vhost == "", []string{route}, []string{route, vhost}) }
}

// addListFlags adds the flags that managementList.run reads.
func addListFlags(cmd *cobra.Command) {
	cmd.Flags().String("vhost", "", "only those in this virtual `host`")
	cmd.Flags().String("filter", "", "only those that show this `text`, in any case")
}

// command makes cmd print the list.
func (l managementList[T]) command(g *globals, cmd *cobra.Command) *cobra.Command {
	addListFlags(cmd)
	cmd.Args, cmd.RunE = onlyFlags, func(cmd *cobra.Command, _ []string) error { return l.run(g, cmd) }
	return cmd
}

// run prints each item as the API gives it, or a table.
func (l managementList[T]) run(g *globals, cmd *cobra.Command) error {
	if err := rejectEmpty(cmd, "filter"); err != nil {
		return err
	}
	vhost, filter := cmd.Flag("vhost").Value.String(), cmd.Flag("filter").Value.String()
	return ignoreClosedPipe(g.manage(cmd, func(m *manager) error {
		if l.live {
			m.ForStopped = nil
		}
		var items []json.RawMessage
		// The path reports a missing virtual host, and the query covers one that has the name of a route, such as "detailed".
		request := api.ManagementRequest{Method: http.MethodGet, Path: l.path(vhost), Query: url.Values{"filter": {filter}, "vhost": {vhost}}}
		if _, err := m.call(subject{label: "vhost " + quote(vhost)}, request, &items); err != nil {
			return err
		}
		rows := [][]string{l.headings}
		for _, text := range items {
			var item T
			if g.json {
				if err := newJSONLines(m.out).write(text); err != nil {
					return err
				}
				continue
			}
			decoder := json.NewDecoder(strings.NewReader(string(text)))
			decoder.UseNumber()
			if err := decoder.Decode(&item); err != nil {
				return err
			}
			rows = append(rows, cleanCells(l.cells(&item)))
		}
		if len(rows) > 1 {
			printTable(m.out, rows)
		} else if !g.json {
			cmd.PrintErrln(ifElse(filter == "", l.none, "Nothing matches."))
		}
		return nil
	}))
}

// cleanCells escapes a table's row, and marks its empty cells.
func cleanCells(cells []string) []string {
	for i, cell := range cells {
		cells[i] = ifElse(cell == "", "-", printable(cell))
	}
	return cells
}

// setFlags joins the names whose flags are set.
func setFlags(names []string, flags ...bool) string {
	var set []string
	for i, name := range names {
		if flags[i] {
			set = append(set, name)
		}
	}
	return strings.Join(set, ",")
}
