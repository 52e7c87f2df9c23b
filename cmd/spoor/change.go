package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
)

// group returns a command that only holds others.
func group(use, short, example string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short, Example: example,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return usagef("say what to do, with a command after %s", use) },
	}
	cmd.AddCommand(commands...)
	return cmd
}

// onlyFlags is for a command with none below it, where cobra.NoArgs would speak of an unknown command.
func onlyFlags(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s takes only flags, and %q is not one", cmd.CommandPath(), args[0])
	}
	return nil
}

func oneName(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return errors.New("give exactly one name")
	}
	return nil
}

// operatorName names the user who runs the command, for the log. Under sudo that is the same for everyone, so it adds who ran sudo.
func operatorName() string {
	name := fmt.Sprintf("uid %d", os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	if caller := os.Getenv("SUDO_USER"); caller != "" && caller != name {
		return caller + " as " + name
	}
	return name
}

// change makes a change in the name of the user who runs the command, and reports it.
func (g *globals) change(cmd *cobra.Command, c api.Change, format string, args ...any) error {
	c.Operator = operatorName()
	err := g.ask(cmd, func(ctx context.Context, source api.Source, _ *bufio.Writer) error { return source.Apply(ctx, c) })
	if err != nil {
		return err
	}
	result := struct {
		Type   replay.Type    `json:"type"`
		Name   string         `json:"name,omitempty"`
		VHost  string         `json:"vhost,omitempty"`
		Rights *replay.Rights `json:"rights,omitempty"`
	}{Type: c.Type, Name: c.User, VHost: c.VHost}
	if c.Type == replay.Grant {
		result.Rights = &c.Rights
	}
	return g.report(cmd, result, format, args...)
}

// listAccess returns the RunE of a command that prints from the users and virtual hosts.
func (g *globals) listAccess(show func(out *bufio.Writer, access *replay.Access) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		return unlessPipeClosed(g.ask(cmd, func(ctx context.Context, source api.Source, out *bufio.Writer) error {
			access, err := source.Access(ctx)
			if err != nil {
				return err
			}
			return show(out, access)
		}))
	}
}
