//go:build differential

package differential

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/record/field"
)

// observation is a broker's responses to one operation. Each channel's replies, each consumer's deliveries
// and each queue's counts are a separate stream: order matters within a stream, and AMQP promises none
// between streams.
type observation map[string][]string

func (o observation) add(stream, line string) { o[stream] = append(o[stream], line) }

func (o observation) equal(other observation) bool {
	return maps.EqualFunc(o, other, slices.Equal[[]string])
}

// replies returns the streams that answer the operation itself.
func (o observation) replies() observation {
	part := maps.Clone(o)
	maps.DeleteFunc(part, func(stream string, _ []string) bool { return !strings.HasPrefix(stream, "reply ") })
	return part
}

// refusal returns the line with which the broker closed the channel or the connection, or "".
func (o observation) refusal() string {
	for _, lines := range o.replies() {
		if last := lines[len(lines)-1]; strings.Contains(last, ".close Code=") {
			return last
		}
	}
	return ""
}

// mayBecome reports whether the two could still turn equal as more arrives.
func (o observation) mayBecome(other observation) bool {
	for stream, lines := range o {
		n := min(len(lines), len(other[stream]))
		if !strings.HasPrefix(stream, "state ") && !slices.Equal(lines[:n], other[stream][:n]) {
			return false
		}
	}
	return o.replies().equal(other.replies())
}

// diff lists the streams of o that other does not share.
func (o observation) diff(other observation) string {
	var text strings.Builder
	for _, stream := range slices.Sorted(maps.Keys(o)) {
		if !slices.Equal(o[stream], other[stream]) {
			fmt.Fprintf(&text, "\n    %s:\n      %s", stream, strings.Join(o[stream], "\n      "))
		}
	}
	return text.String()
}

// aliases numbers the names that a broker made up, in order of appearance.
type aliases map[string]string

var generatedName = regexp.MustCompile(`(amq\.gen-|amq\.ctag-)[\w-]{22}|(amq\.rabbitmq\.reply-to\.)[^"]+`)

func (a aliases) replace(text string) string {
	return generatedName.ReplaceAllStringFunc(text, func(name string) string {
		if a[name] == "" {
			a[name] = fmt.Sprint(generatedName.ReplaceAllString(name, "$1$2"), len(a))
		}
		return a[name]
	})
}

// line describes an arrival, omitting what may differ between two correct brokers.
func (a aliases) line(got arrival) string {
	content := false
	method := got.method
	switch m := method.(type) {
	case *wire.BasicDeliver:
		// A tag depends on the order between streams; client.recordDelivery checks that tags count up.
		untagged := *m
		untagged.DeliveryTag = 0
		method, content = &untagged, true
	case *wire.BasicGetOk, *wire.BasicReturn:
		content = true
	case *wire.BasicAck:
		// One publish is outstanding at a time, so multiple says nothing.
		method = &wire.BasicAck{DeliveryTag: m.DeliveryTag}
	case *wire.BasicNack:
		method = &wire.BasicNack{DeliveryTag: m.DeliveryTag}
	case *wire.ChannelClose:
		return describeClose("channel", wire.Error(*m))
	case *wire.ConnectionClose:
		return describeClose("connection", wire.Error(*m))
	}
	text := describe(method)
	if content {
		got.properties.Headers = comparableHeaders(got.properties.Headers)
		text += describeContent(got.properties, got.body)
	}
	return a.replace(text)
}

// describeClose keeps only the symbol at the start of the reply text, such as NOT_FOUND.
func describeClose(what string, e wire.Error) string {
	symbol, _, _ := strings.Cut(e.Text, " - ")
	return fmt.Sprintf("%s.close Code=%d %s on %d.%d", what, e.Code, symbol, e.Class, e.Method)
}

// comparableHeaders sorts headers (the difference header-order), and blanks the times in x-death.
func comparableHeaders(headers field.Table) field.Table {
	headers = headers.Sorted()
	value, _ := headers.Get("x-death")
	deaths, _ := value.([]any)
	for _, death := range deaths {
		entry, _ := death.(field.Table)
		for i, f := range entry {
			if at, ok := f.Value.(field.Timestamp); ok && at > 0 {
				entry[i].Value = field.Timestamp(1)
			}
		}
	}
	return headers
}

var lineKind = regexp.MustCompile(`^basic\.(?:deliver|get-ok|return|ack|nack|cancel)\s|^\w+\.close Code=\d+|x-last-death-reason:"\w+"|Redelivered`)

// kinds names the noteworthy things in an observation, so that a run can show what it reached.
func (o observation) kinds() (all []string) {
	for stream, lines := range o {
		if !strings.HasPrefix(stream, "state ") {
			for _, line := range lines {
				all = append(all, lineKind.FindAllString(line, -1)...)
			}
		}
	}
	return all
}
