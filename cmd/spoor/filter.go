package main

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/spoormq/spoor/replay"
)

// queryFilterFlags adds the filter flags of a command that only reads. The filter is complete and valid by the time RunE is called.
func queryFilterFlags(cmd *cobra.Command) *replay.Filter {
	return addFilterFlags(cmd, replay.ParseUntil, "end at this record number, time or age; a time includes its whole day, minute or second")
}

// actionFilterFlags is queryFilterFlags for a command that acts on what it selects.
func actionFilterFlags(cmd *cobra.Command) *replay.Filter {
	return addFilterFlags(cmd, replay.ParseCutoff, "end at this record number, age or exact time; a date needs a time of day")
}

func addFilterFlags(cmd *cobra.Command, parseUntil func(string, time.Time) (replay.When, error), untilUsage string) *replay.Filter {
	var f replay.Filter
	var types, messages []string
	var search string
	flags := pflag.NewFlagSet("filters", pflag.ContinueOnError)
	flags.StringVar(&f.VHost, "vhost", "", "only events in this virtual `host`")
	flags.StringVar(&f.Queue, "queue", "", "only events of the queue with this `name`")
	flags.StringVar(&f.Exchange, "exchange", "", "only events of the exchange with this `name` ("+replay.DefaultExchange+" is the default one), and of messages published to it")
	flags.StringVar(&f.RoutingKey, "routing-key", "", "only events of messages and bindings whose key matches this topic `pattern`")
	flags.StringSliceVar(&types, "type", nil, "only events of these `types`, separated by commas")
	flags.StringVar(&f.MessageID, "message-id", "", "only events of messages with this `id`")
	flags.StringVar(&f.CorrelationID, "correlation-id", "", "only events of messages with this correlation `id`")
	flags.StringVar(&f.User, "user", "", "only events by or about the user with this `name`")
	flags.StringVar(&f.Consumer, "consumer", "", "only events of consumers with this `tag`")
	flags.StringVar(&f.Where, "where", "", "only events of messages for which this `expression` is true, such as 'body.total > 100'")
	flags.StringVar(&search, "search", "", "only events of messages with this `text` in their ids, routing key, headers or body, in any case")
	flags.StringSliceVar(&messages, "message", nil, "only events of the messages with these `numbers`, separated by commas")
	flags.StringVar(&f.Cause, "cause", "", "only failures with this `cause`: rejected, expired, maxlen, delivery_limit, damaged or any; none selects what a queue holds that has not failed")
	flags.StringVar(&f.Source, "source", "", "only failures in the queue with this `name`")
	flags.Var(whenFlag{&f.Since, replay.ParseWhen}, "since", "start at this record number, time or age")
	flags.Var(whenFlag{&f.Until, parseUntil}, "until", untilUsage)
	cmd.Flags().AddFlagSet(flags)

	cmd.PreRunE = func(cmd *cobra.Command, _ []string) (err error) {
		for _, t := range types {
			f.Types = append(f.Types, replay.Type(t))
		}
		for _, text := range messages {
			n, err := strconv.ParseUint(strings.TrimPrefix(text, "#"), 10, 63)
			if err != nil {
				return usagef("--message takes numbers, and not %s; an id that a publisher gave goes after --message-id", quote(text))
			}
			f.Messages = append(f.Messages, n)
		}
		if err = f.Validate(); err == nil && search != "" {
			err = f.AddSearch(search)
		}
		flags.VisitAll(func(flag *pflag.Flag) { err = cmp.Or(err, rejectEmpty(cmd, flag.Name)) })
		return err
	}
	return &f
}

// describeHeldFilters rewords the filter flags for a command that selects among the messages that a queue holds.
func describeHeldFilters(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		flag.Usage = cmp.Or(heldFilterUsage[flag.Name], strings.Replace(flag.Usage, "only events of ", "only ", 1))
	})
}

var heldFilterUsage = map[string]string{
	"vhost":       "only queues in this virtual `host`",
	"queue":       "only the queue with this `name`",
	"cause":       "only messages that have failed with this `cause`: rejected, expired, maxlen, delivery_limit or damaged; or any, or none",
	"exchange":    "only messages that were published or last dead-lettered to the exchange with this `name`",
	"routing-key": "only messages that were published or last dead-lettered with a key that matches this topic `pattern`",
	"type":        "only messages that have had an event of these `types`, separated by commas",
	"user":        "only messages that have had an event by the user with this `name`",
	"consumer":    "only messages that have had an event of a consumer with this `tag`",
	"since":       "only messages that died, or else were published, from this record number, time or age on",
	"until":       "only messages that died, or else were published, up to this record number, time or age",
}

// whenFlag is a flag that takes a record number, a time or an age.
type whenFlag struct {
	*replay.When
	parse func(string, time.Time) (replay.When, error)
}

func (w whenFlag) Set(text string) (err error) {
	*w.When, err = w.parse(text, time.Now())
	return err
}

func (whenFlag) Type() string { return "when" }
