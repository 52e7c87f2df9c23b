package main

import "github.com/spf13/cobra"

func schemaCommand(*globals) *cobra.Command { return &cobra.Command{Use: "schema", Hidden: true} }
