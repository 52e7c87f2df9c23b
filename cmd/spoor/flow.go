package main

import "github.com/spf13/cobra"

func flowCommand(*globals) *cobra.Command { return &cobra.Command{Use: "flow", Hidden: true} }
