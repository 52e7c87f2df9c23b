package main

import (
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spoormq/spoor/replay"
)

// questionFlags adds the flags that select the events of a question. The function that it returns gives their filter.
func questionFlags(cmd *cobra.Command) func() (replay.Filter, error) {
	return addFilterFlags(cmd, replay.ParseUntil, "end with this record number, age or time, and with all of its day, minute or second")
}

// filterFlags is questionFlags for a command that acts on what it selects.
func filterFlags(cmd *cobra.Command) func() (replay.Filter, error) {
	return addFilterFlags(cmd, replay.ParseCutoff, "end with this record number or age, or at exactly this time; a date needs a time")
}

func addFilterFlags(cmd *cobra.Command, parseUntil func(string, time.Time) (replay.When, error), untilUsage string) func() (replay.Filter, error) {
	var f replay.Filter
	var types []string
	flags := pflag.NewFlagSet("filters", pflag.ContinueOnError)
	flags.StringVar(&f.VHost, "vhost", "", "only events in this virtual `host`")
	flags.StringVar(&f.Queue, "queue", "", "only events of the queue with this `name`")
	flags.StringVar(&f.Exchange, "exchange", "", "only events of the exchange with this `name` ("+replay.DefaultExchange+" is the default one), and of messages published to it")
	flags.StringVar(&f.RoutingKey, "routing-key", "", "only events of messages and bindings whose key matches this topic `pattern`")
	flags.StringSliceVar(&types, "type", nil, "only events of these `types`, with commas between")
	flags.StringVar(&f.MessageID, "message-id", "", "only events of messages with this `id`")
	flags.StringVar(&f.CorrelationID, "correlation-id", "", "only events of messages with this correlation `id`")
	flags.StringVar(&f.User, "user", "", "only events by or about the user with this `name`")
	flags.StringVar(&f.Consumer, "consumer", "", "only events of consumers with this `tag`")
	flags.StringVar(&f.Where, "where", "", "only events of messages for which this `expression` is true, such as 'body.total > 100'")
	flags.Var((*whenFlag)(&f.Since), "since", "start at this record number, time or age")
	flags.Var(untilFlag{(*whenFlag)(&f.Until), parseUntil}, "until", untilUsage)
	cmd.Flags().AddFlagSet(flags)

	return func() (_ replay.Filter, err error) {
		// An empty value is most often an unset variable in a script, and must not select everything.
		flags.VisitAll(func(flag *pflag.Flag) {
			if flag.Changed && (flag.Value.String() == "" || flag.Name == "type" && len(types) == 0) {
				err = usagef("--%s is empty; give it a value, or leave it out", flag.Name)
			}
		})
		for _, t := range types {
			f.Types = append(f.Types, replay.Type(t))
		}
		if invalid := f.Validate(); invalid != nil {
			err = usageError{invalid}
		}
		return f, err
	}
}

// whenFlag is a flag that takes a point in a history.
type whenFlag replay.When

func (w *whenFlag) Set(text string) error {
	when, err := replay.ParseWhen(text, time.Now())
	*w = whenFlag(when)
	return err
}

func (w *whenFlag) String() string { return replay.When(*w).String() }
func (*whenFlag) Type() string     { return "when" }

// untilFlag is a whenFlag with a parser of its own.
type untilFlag struct {
	*whenFlag
	parse func(string, time.Time) (replay.When, error)
}

func (u untilFlag) Set(text string) error {
	when, err := u.parse(text, time.Now())
	*u.whenFlag = whenFlag(when)
	return err
}
