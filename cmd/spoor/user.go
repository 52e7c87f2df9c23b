package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/auth"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

func userCommand(g *globals) *cobra.Command {
	return commandGroup("user", "Manage users, their passwords and their permissions",
		"  spoor user add ann --password-stdin < password.txt\n  spoor user grant ann --vhost /\n  spoor user list",
		userAddCommand(g), userPasswordCommand(g), userTagCommand(g), userGrantCommand(g), userAllowCommand(g), userRevokeCommand(g),
		g.deleteWithDryRun(&cobra.Command{
			Use: "delete NAME", Short: "Delete a user, and close the user's connections", Example: "  spoor user delete guest",
		}, "user", func(name string) api.Change { return api.Change{Type: replay.UserDelete, User: name} }),
		&cobra.Command{
			Use: "list", Short: "List the users and their permissions",
			Example: "  spoor user list --json", Args: onlyFlags,
			RunE: g.listAccess(func(out *bufio.Writer, access *replay.Access) error {
				if !g.json {
					printUsers(out, access.Users)
					return nil
				}
				for _, u := range access.Users {
					if err := newJSONLines(out).write(u); err != nil {
						return err
					}
				}
				return nil
			}),
		},
	)
}

func userAddCommand(g *globals) *cobra.Command {
	c := api.Change{Type: replay.UserAdd}
	cmd := &cobra.Command{
		Use: "add NAME --password-stdin", Short: "Add a user, who has no permissions yet",
		Example: "  spoor user add ann --password-stdin < password.txt", Args: oneName,
	}
	cmd.Flags().StringSliceVar(&c.Tags, "tag", nil, "the user's `tags`: management, policymaker, monitoring or administrator for the HTTP API; impersonator to publish under any user-id")
	g.changeWithPassword(cmd, &c, "Added user %s. Give access with: spoor user grant %[1]s --vhost /")
	return cmd
}

func userPasswordCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use: "password NAME --password-stdin", Short: "Change a user's password; open connections stay open",
		Example: "  spoor user password ann --password-stdin < password.txt", Args: oneName,
	}
	g.changeWithPassword(cmd, &api.Change{Type: replay.UserChange}, "Changed the password of %s.")
	return cmd
}

// changeWithPassword makes cmd read a password and apply c. No flag takes the
// password itself, since others can see a process's arguments.
func (g *globals) changeWithPassword(cmd *cobra.Command, c *api.Change, format string) {
	fromStdin := cmd.Flags().Bool("password-stdin", false, "read the password from standard input, ignoring a final line break")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*fromStdin {
			return usagef("give the password on standard input, with --password-stdin")
		}
		// The limit leaves room for a line break, and for one more byte so that a password that is too long is reported.
		text, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), auth.MaxPassword+3))
		if err != nil {
			return fmt.Errorf("read the password: %w", err)
		}
		c.User, c.Password = args[0], strings.TrimSuffix(strings.TrimSuffix(string(text), "\n"), "\r")
		return g.change(cmd, *c, format, quote(c.User))
	}
}

func userTagCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use: "tag NAME TAGS", Short: "Set a user's tags, which give access to the HTTP API and the console",
		Long: `Replace a user's tags. TAGS is none, or a comma-separated list: management,
policymaker, monitoring or administrator for the HTTP API and the console, and
impersonator to publish under any user-id.`,
		Example: `  spoor user tag ann management
  spoor user tag ann none`,
		Args: exactArgs(2, "a name, and then the tags separated by commas, or none"),
		RunE: func(cmd *cobra.Command, args []string) error {
			c := api.Change{Type: api.SetTags, User: args[0], Tags: listOrNone(args[1])}
			return g.change(cmd, c, "Set the tags of %s to %s.", quote(c.User), quote(args[1]))
		},
	}
}

func listOrNone(text string) []string {
	if text == "none" {
		return nil
	}
	return strings.Split(text, ",")
}

func userGrantCommand(g *globals) *cobra.Command {
	c := api.Change{Type: replay.Grant}
	cmd := &cobra.Command{
		Use: "grant NAME", Short: "Set a user's permissions in a virtual host",
		Long: `Replace a user's configure, write and read permissions in a virtual host. Each is a
regular expression for the names of queues and exchanges. It matches anywhere in a
name unless anchored, and an empty one grants nothing. With none of the three flags,
the user gets all permissions. If you give some, the others grant nothing.`,
		Example: `  spoor user grant ann --vhost billing
  spoor user grant ann --vhost / --read '^reports\.'`,
		Args: oneName,
		RunE: func(cmd *cobra.Command, args []string) error {
			c.User = args[0]
			if !slices.ContainsFunc([]string{"configure", "write", "read"}, cmd.Flags().Changed) {
				c.Rights = replay.Rights{Configure: ".*", Write: ".*", Read: ".*"}
			}
			return g.change(cmd, c, "Granted %s in vhost %s: configure %s, write %s, read %s.",
				quote(c.User), quote(c.VHost), describePattern(c.Rights.Configure), describePattern(c.Rights.Write), describePattern(c.Rights.Read))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&c.VHost, "vhost", "/", "the virtual `host`")
	flags.StringVar(&c.Rights.Configure, "configure", "", "the `pattern` of what the user may declare and delete")
	flags.StringVar(&c.Rights.Write, "write", "", "the `pattern` of what the user may publish and bind to")
	flags.StringVar(&c.Rights.Read, "read", "", "the `pattern` of what the user may consume, purge and bind from")
	return cmd
}

func describePattern(pattern string) string {
	if pattern == "" {
		return "'' (nothing)"
	}
	return "'" + pattern + "'"
}

func userAllowCommand(g *globals) *cobra.Command {
	c := api.Change{Type: api.SetPowers}
	cmd := &cobra.Command{
		Use: "allow NAME PERMISSIONS", Short: "Set what a user may do with a virtual host's history over HTTP",
		Long: `Replace a user's history permissions in a virtual host. PERMISSIONS is none, or a
comma-separated list of history, payloads, replay, erase, edit and discard. The user
also needs spoor user grant in that virtual host, and a tag for the HTTP API.`,
		Example: `  spoor user allow ann history,payloads --vhost billing
  spoor user allow ann none --vhost billing`,
		Args: exactArgs(2, "a name, and then the permissions separated by commas, or none"),
		RunE: func(cmd *cobra.Command, args []string) error {
			c.User, c.Powers = args[0], listOrNone(args[1])
			if _, err := record.ParsePowers(c.Powers); err != nil {
				return usageError{err}
			}
			return g.change(cmd, c, "Set the history permissions of %s in vhost %s to %s.", quote(c.User), quote(c.VHost), args[1])
		},
	}
	cmd.Flags().StringVar(&c.VHost, "vhost", "/", "the virtual `host`")
	return cmd
}

func userRevokeCommand(g *globals) *cobra.Command {
	c := api.Change{Type: replay.Revoke}
	cmd := &cobra.Command{
		Use: "revoke NAME", Short: "Remove a user's permissions in a virtual host, and close the user's connections to it",
		Example: "  spoor user revoke ann --vhost billing", Args: oneName,
		RunE: func(cmd *cobra.Command, args []string) error {
			c.User = args[0]
			return g.change(cmd, c, "Revoked the access of %s to vhost %s.", quote(c.User), quote(c.VHost))
		},
	}
	cmd.Flags().StringVar(&c.VHost, "vhost", "/", "the virtual `host`")
	return cmd
}

func printUsers(out io.Writer, users []replay.User) {
	rows := [][]string{{"USER", "TAGS", "VHOST", "CONFIGURE", "WRITE", "READ", "HISTORY"}}
	pattern := func(p string) string { return cmp.Or(printable(p), `""`) }
	for _, u := range users {
		name, tags := quote(u.Name), cmp.Or(quoteAll(u.Tags), "-")
		if len(u.Grants) == 0 {
			rows = append(rows, []string{name, tags, "-", "-", "-", "-", "-"})
		}
		for _, vhost := range slices.Sorted(maps.Keys(u.Grants)) {
			r := u.Grants[vhost]
			rows = append(rows, []string{name, tags, quote(vhost), pattern(r.Configure), pattern(r.Write), pattern(r.Read), cmp.Or(quoteAll(u.Powers[vhost]), "-")})
		}
	}
	printTable(out, rows)
}
