package main

import (
	"bufio"
	"context"
	"encoding/hex"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/auth/keyfile"
	"github.com/spoormq/spoor/recovery/attest"
)

func headCommand(g *globals) *cobra.Command {
	var keyFile string
	cmd := &cobra.Command{
		Use:   "head --key FILE",
		Short: "Print the log's signed head, to detect tampering later",
		Long: `Print the log's head: its latest chain hash, signed, as one line of JSON. Store it
where this machine cannot change it. Given that line, spoor verify --head fails if
the log up to this point has been rewritten or truncated.`,
		Example: `  spoor head keygen head.key
  spoor head --key head.key >> /mnt/audit/heads.jsonl
  spoor verify --head /mnt/audit/heads.jsonl --public-key head.key.pub`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if keyFile == "" {
				return usagef("name the key to sign with: --key FILE; spoor head keygen FILE creates one")
			}
			key, err := keyfile.ReadPrivate(keyFile)
			if err != nil {
				return fmt.Errorf("%w; spoor head keygen FILE creates a key", err)
			}
			return g.withSource(cmd, func(ctx context.Context, source api.Source, out *bufio.Writer) error {
				head, err := source.Head(ctx)
				if err != nil {
					return err
				}
				head.Sign(key, time.Now())
				return newJSONLines(out).write(head)
			})
		},
	}
	cmd.Flags().StringVar(&keyFile, "key", "", "the `file` with the Ed25519 private key, in PEM")
	cmd.AddCommand(&cobra.Command{
		Use:     "keygen FILE",
		Short:   "Create a key pair for signing heads, in FILE and FILE.pub",
		Example: "  spoor head keygen head.key",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := keyfile.CreatePair(args[0]); err != nil {
				return err
			}
			return g.report(cmd, map[string]string{"private_key": args[0], "public_key": args[0] + ".pub"},
				"Wrote the private key to %s, and the public one to %[1]s.pub.", args[0])
		},
	})
	return cmd
}

// headFlags adds verify's --head and --public-key. The function that it returns reads the heads.
func headFlags(cmd *cobra.Command) func() ([]attest.Head, error) {
	files := cmd.Flags().StringArray("head", nil, "also check against the heads in this `file`, from spoor head")
	keyFile := cmd.Flags().String("public-key", "", "accept only heads that were signed with the key in this `file`")
	return func() (heads []attest.Head, err error) {
		for _, path := range *files {
			if heads, err = appendHeads(heads, path); err != nil {
				return nil, err
			}
		}
		if !cmd.Flags().Changed("public-key") {
			return heads, nil
		}
		if len(heads) == 0 {
			return nil, usagef("--public-key checks who signed the heads; name those with --head")
		}
		key, err := keyfile.ReadPublic(*keyFile)
		for i := 0; err == nil && i < len(heads); i++ {
			// Verification checks each signature against the public key in its head, so comparing the keys is enough here.
			if !strings.EqualFold(heads[i].PublicKey, hex.EncodeToString(key)) {
				err = fmt.Errorf("the head of record %d was not signed with the key in %s, or has been altered since; use a copy that you trust", heads[i].Record, *keyFile)
			}
		}
		return heads, err
	}
}

func appendHeads(heads []attest.Head, path string) ([]attest.Head, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if heads, err = attest.AppendHeads(heads, file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return heads, nil
}
