package main

import "github.com/spf13/cobra"

func discardCommand(*globals) *cobra.Command { return &cobra.Command{Use: "discard", Hidden: true} }
