package main

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"
)

// benchOutput takes each result both as a value for JSON and as text. One of the two is printed, and
// --save keeps both, so that a table and its plot come from the same run.
type benchOutput struct {
	save string
	text io.Writer
	json *jsonLines
}

func (o *benchOutput) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.save, "save", "", "also write the results to `NAME`.txt and NAME.json")
}

// runE returns a cobra RunE for a measurement that writes to o. An interrupt ends its context.
func (o *benchOutput) runE(measure func(context.Context) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) (err error) {
		text, json := cmd.OutOrStdout(), io.Discard
		if cmd.Flag("json").Value.String() == "true" {
			text, json = json, text
		}
		if o.save != "" {
			for suffix, out := range map[string]*io.Writer{".txt": &text, ".json": &json} {
				file, failure := os.Create(o.save + suffix)
				if failure != nil {
					return failure
				}
				defer func() { err = errors.Join(err, file.Close()) }()
				*out = io.MultiWriter(file, *out)
			}
		}
		o.text, o.json = text, newJSONLines(json)
		ctx, stop := interruptible(cmd)
		defer stop()
		return measure(ctx)
	}
}

func (o *benchOutput) write(value any, text string) error {
	return errors.Join(o.json.write(value), o.print(text))
}

func (o *benchOutput) print(text string) error {
	_, err := io.WriteString(o.text, text)
	return err
}
