package main

import "github.com/spf13/cobra"

func connectionCommand(*globals) *cobra.Command { return &cobra.Command{Use: "connection", Hidden: true} }
