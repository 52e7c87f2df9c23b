package main

import "github.com/spf13/cobra"

func statsCommand(*globals) *cobra.Command { return &cobra.Command{Use: "stats", Hidden: true} }
