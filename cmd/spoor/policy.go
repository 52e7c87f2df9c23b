package main

import "github.com/spf13/cobra"

func policyCommand(*globals) *cobra.Command { return &cobra.Command{Use: "policy", Hidden: true} }
