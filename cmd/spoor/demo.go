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
		Short: "Stage an incident, and show the commands that explain it",
		Long: `Start a broker in a temporary directory and on ports of its own. Stage a poison
message, a consumer that dies, a purge and a crash. Then run the commands that
explain what happened, and undo the purge.`,
		Example: "  spoor demo\n  spoor demo --keep",
		Args:    onlyFlags,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cmd.Flags().Changed("data") || cmd.Flags().Changed("json") {
				return usagef("the demo is for people, and makes a directory of its own; leave out --data and --json")
			}
			if config.Program, err = os.Executable(); err != nil {
				return err
			}
			config.Out, config.Bold = cmd.OutOrStdout(), isTerminal(cmd.OutOrStdout())
			ctx, stop := interruptible(cmd)
			defer stop()
			return unlessPipeClosed(demo.Run(ctx, config))
		},
	}
	cmd.Flags().BoolVar(&config.Keep, "keep", false, "keep the data directory, to question it yourself")
	return cmd
}
