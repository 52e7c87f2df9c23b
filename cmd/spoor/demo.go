package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/cmd/spoor/demo"
)

func demoCommand() *cobra.Command {
	var config demo.Config
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Simulate an incident, and show the commands that explain and repair it",
		Long: `Start a broker in a temporary directory, on free ports. Simulate a poison message,
a consumer that dies, a purge, a crash and a group of rejected messages. Then run the
commands that explain what happened, undo the purge, and repair the failures.`,
		Example: "  spoor demo\n  spoor demo --keep",
		Args:    onlyFlags,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cmd.Flags().Changed("data") || cmd.Flags().Changed("json") {
				return usagef("the demo prints only text, and uses a temporary directory; leave out --data and --json")
			}
			if config.Program, err = os.Executable(); err != nil {
				return err
			}
			config.Out, config.Bold = cmd.OutOrStdout(), isTerminal(cmd.OutOrStdout())
			ctx, stop := interruptible(cmd)
			defer stop()
			return ignoreClosedPipe(demo.Run(ctx, config))
		},
	}
	cmd.Flags().BoolVar(&config.Keep, "keep", false, "keep the data directory, to explore it yourself")
	return cmd
}
