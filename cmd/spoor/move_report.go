package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spoormq/spoor/internal/link"
)

const withoutAPI = "AMQP shows only Ready messages, so the source may still have some that are unacked, delayed or waiting to retry; " +
	"give the address of its management API with --from-api, such as http://rabbit:15672"

func (f *moveFlags) print(out io.Writer, results []link.Result) (err error) {
	for _, r := range results {
		switch {
		case f.json:
			err = newJSONLines(out).write(r)
		case f.dryRun:
			_, err = fmt.Fprintf(out, "%s: would move %s.\n", quote(r.Queue), plural(uint64(r.Left-r.Parked), "message"))
		default:
			_, err = fmt.Fprintf(out, "%s: moved %s, %s %s.\n", quote(r.Queue), plural(uint64(r.Moved), "message"),
				formatCount(uint64(r.Left)), ifElse(r.Checked, "left", "ready at the source"))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// leftoverError returns an error for each queue or exchange at the source that still has messages, or may have. In a dry run, Ready
// messages do not count.
func (f *moveFlags) leftoverError(m *link.Mover) error {
	var problems []error
	add := func(count int, kind, name, rest string) {
		if count > 0 {
			problems = append(problems, fmt.Errorf("%s %s at the source has %s %s", kind, quote(name), plural(uint64(count), "message"), rest))
		}
	}
	for _, r := range m.Results {
		if !f.dryRun {
			add(r.Left-r.Unacked-r.Waiting-r.Parked, "queue", r.Queue, "ready; stop its publishers, and run this again")
		}
		add(r.Unacked, "queue", r.Queue, "unacked; stop their consumers, and run this again")
		add(r.Waiting, "queue", r.Queue, "waiting to retry or to be dead-lettered; run this again, or with a longer --wait")
		add(r.Parked, "queue", r.Queue, "parked; return them there with spoor queue unpark, and run this again")
	}
	for _, l := range m.Leftovers {
		switch l.Kind {
		case link.DeadLettering:
			add(l.Messages, "queue", l.Name, "that may be dead-lettered into a queue that is moved; move it too")
		case link.Delayed:
			add(l.Messages, "exchange", l.Name, "delayed; run this again, or with a longer --wait")
		case link.Uncounted:
			problems = append(problems, fmt.Errorf("exchange %s at the source delays messages, and does not say how many; delete it once they are all due, and run this again", quote(l.Name)))
		case link.Unlisted:
			add(l.Messages, "queue", l.Name, "and is not in the definitions; export them again, or move it by name")
		case link.Stream:
			if !f.skipStreams {
				add(l.Messages, "stream", l.Name, "that cannot be moved; add --skip-streams to leave them there")
			}
		case link.UncountedStream:
			if !f.skipStreams {
				problems = append(problems, fmt.Errorf("stream %s at the source may have messages, which cannot be moved; add --skip-streams to leave them there", quote(l.Name)))
			}
		}
	}
	if m.API == nil {
		problems = append(problems, errors.New(withoutAPI))
	}
	return errors.Join(problems...)
}
