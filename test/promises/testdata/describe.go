// This file is laid over cmd/spoor, which then prints its commands, flags and
// settings and ends. Help texts would not do: they have no types.
package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spoormq/spoor/internal/server/config"
)

func init() {
	root := rootCommand(&globals{})
	describeCommand(root)
	settings := new(serveSettings).flags()
	settings.AddFlag(root.Flag("data"))
	settings.VisitAll(func(f *pflag.Flag) {
		fmt.Printf("key %s %s = %q\nvariable %s\n", f.Name, f.Value.Type(), f.DefValue, config.Variable(f.Name))
	})
	os.Exit(0)
}

func describeCommand(cmd *cobra.Command) {
	fmt.Println(cmd.CommandPath())
	for _, alias := range cmd.Aliases {
		fmt.Println(cmd.CommandPath(), "alias", alias)
	}
	describeFlag := func(f *pflag.Flag) {
		fmt.Printf("%s --%s %s = %q\n", cmd.CommandPath(), f.Name, f.Value.Type(), f.DefValue)
		if f.Shorthand != "" {
			fmt.Printf("%s -%s is --%s\n", cmd.CommandPath(), f.Shorthand, f.Name)
		}
	}
	cmd.LocalFlags().VisitAll(describeFlag)
	cmd.InheritedFlags().VisitAll(describeFlag)
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			describeCommand(sub)
		}
	}
}
