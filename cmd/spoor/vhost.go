package main

import (
	"bufio"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/replay"
)

func vhostCommand(g *globals) *cobra.Command {
	return commandGroup("vhost", "Add, delete and list virtual hosts", "  spoor vhost add billing\n  spoor vhost list",
		&cobra.Command{
			Use: "add NAME", Short: "Add a virtual host, to which nobody has access yet",
			Example: "  spoor vhost add billing", Args: oneName,
			RunE: func(cmd *cobra.Command, args []string) error {
				return g.change(cmd, api.Change{Type: replay.VHostAdd, VHost: args[0]},
					"Added vhost %s. Give a user access with: spoor user grant NAME --vhost %[1]s", quote(args[0]))
			},
		},
		g.deleteWithDryRun(&cobra.Command{
			Use: "delete NAME", Short: "Delete a virtual host with its queues, and close its connections",
			Example: "  spoor vhost delete billing --dry-run",
		}, "vhost", func(name string) api.Change { return api.Change{Type: replay.VHostDelete, VHost: name} }),
		&cobra.Command{
			Use: "list", Short: "List the virtual hosts",
			Example: "  spoor vhost list --json", Args: onlyFlags,
			RunE: g.listAccess(func(out *bufio.Writer, access *replay.Access) error {
				for _, name := range access.VHosts {
					if !g.json {
						fmt.Fprintln(out, printable(name))
					} else if err := newJSONLines(out).write(map[string]string{"name": name}); err != nil {
						return err
					}
				}
				return nil
			}),
		},
	)
}
