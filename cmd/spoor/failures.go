package main

import "github.com/spf13/cobra"

func failuresCommand(*globals) *cobra.Command { return &cobra.Command{Use: "failures", Hidden: true} }
