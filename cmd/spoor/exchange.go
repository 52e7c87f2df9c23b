package main

import "github.com/spf13/cobra"

func exchangeCommand(*globals) *cobra.Command { return &cobra.Command{Use: "exchange", Hidden: true} }
