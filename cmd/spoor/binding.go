package main

import "github.com/spf13/cobra"

func bindingCommand(*globals) *cobra.Command { return &cobra.Command{Use: "binding", Hidden: true} }
