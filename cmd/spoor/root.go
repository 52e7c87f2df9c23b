package main

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"
)

// globals are the flags that every command takes.
type globals struct {
	data string
	json bool
	// server is a flag of the remoteCommands only.
	server string
	// reportDataDir names the data directory, once. A command that goes on until it is interrupted calls it early.
	reportDataDir func()
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "spoor",
		Short: "An AMQP 0-9-1 broker that can tell what happened to every message",
		Example: `  spoor demo
  spoor serve
  spoor publish --queue jobs --declare 'hello'
  spoor log --queue jobs`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("spoor {{.Version}}\n")
	root.Flags().Bool("version", false, "print the version")
	g := &globals{}
	flags := root.PersistentFlags()
	flags.StringVar(&g.data, "data", cmp.Or(os.Getenv("SPOOR_DATA"), "./spoor-data"), "the data `directory`; SPOOR_DATA sets the default")
	flags.BoolVar(&g.json, "json", false, "print JSON, for programs")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if g.data == "" {
			return usagef("--data is empty; name a directory")
		}
		return g.checkServer(cmd)
	}
	addSection(root, "Run and try", serveCommand(g), demoCommand(), publishCommand(g), consumeCommand(g))
	addSection(root, "Ask about the past", logCommand(g), traceCommand(g), showCommand(g), stateCommand(g),
		deliveriesCommand(g), topCommand(g), consumersCommand(g), postmortemCommand(g))
	addSection(root, "Act on history", replayCommand(g), queueCommand(g), eraseCommand(g), holdCommand(g), retentionCommand(g))
	addSection(root, "Keep it safe", backupCommand(g), restoreCommand(g), verifyCommand(g), headCommand(g), clusterCommand(g))
	addSection(root, "Set up and move in", userCommand(g), vhostCommand(g), definitionsCommand(g), moveCommand(g))
	root.AddCommand(benchCommand(), versionCommand(g))
	g.addServerFlags(root)
	g.reportDataDirs(root)
	return root
}

// addSection adds commands that the help lists together.
func addSection(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
	}
	root.AddCommand(commands...)
}
