package main

import "github.com/spf13/cobra"

func pauseCommands(*globals) []*cobra.Command { return nil }
