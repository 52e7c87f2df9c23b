package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/spoormq/spoor/replay"
)

// narrate puts a message's event into words. If the event is the end of a copy,
// ending says so, to follow "It".
func narrate(e *replay.Event) (sentence, ending string) {
	queue, holder := word(e.Queue), holderName(&e.Client)
	if e.Held > 0 {
		holder += " after " + span(e.Held)
	}
	if e.Buffered > 0 {
		holder += fmt.Sprintf(" (%s in its buffer, %s handling)", span(e.Buffered), span(e.Handling))
	}
	switch e.Type {
	case replay.Publish:
		return narratePublish(e)
	case replay.Confirm:
		return either(e.Refused, "refused: the publisher got a nack", "confirmed to the publisher"), ""
	case replay.Return:
		return "returned to the publisher, as it was mandatory and had no route", ""
	case replay.Deliver:
		again := either(e.Attempts > 0, fmt.Sprintf(", attempt %d", e.Attempts+1), "")
		return fmt.Sprintf("%sto %s (%s), tag %d%s", either(e.Queue == "", "as a direct reply ", "from "+queue+" "), holder, who(e), e.DeliveryTag, again), ""
	case replay.Ack:
		ending = "was acked" + either(e.Queue == "", "", " from "+queue) + " by " + holderName(&e.Client)
		return either(e.Auto, "automatically, on delivery", "by "+holder), either(e.Offset == nil, ending, "")
	case replay.Nack, replay.Reject:
		return "by " + holder + either(*e.Requeue, ", to be requeued", ", not to be requeued"), ""
	case replay.Requeue:
		sentence = "back in " + queue
		if !e.Until.IsZero() {
			sentence = "to be retried in " + queue + " at " + localTime(e.Until)
		}
		if e.Reason != "nack" && e.Reason != "reject" {
			sentence += ", from " + holder + ": " + why(e.Reason)
		}
		return sentence, ""
	case replay.Retry:
		return "Ready again in " + queue, ""
	case replay.Park:
		if e.Reason == "damaged" {
			return "in " + either(e.Queue == "", exchangeName(e.Exchange), queue) + ": its payload is damaged, and was not sent", ""
		}
		return "in " + queue + ": delivered too often, " + either(e.DeliveryTag == 0, "and no dead-letter queue took it", "last to "+holder), ""
	case replay.Unpark:
		if e.Reason == "repaired" {
			return "back in " + either(e.Queue == "", exchangeName(e.Exchange), queue) + ": its payload is sound again", ""
		}
		return "Ready again in " + queue + ", by " + who(e), ""
	case replay.Abandon:
		return "given up without an ack by " + holder, ""
	case replay.Delay:
		return fmt.Sprintf("held back by %s until %s", exchangeName(e.Exchange), localTime(e.Until)), ""
	case replay.Release:
		return "by " + exchangeName(e.Exchange) + routed(e), either(len(e.Queues) == 0, "reached no queue after its delay", "")
	case replay.Expire:
		return "its time to live ended in " + queue, "expired in " + queue
	case replay.DeadLetter:
		return fmt.Sprintf("from %s (%s) to %s with key %s%s", queue, why(e.Reason), exchangeName(e.Exchange), word(e.RoutingKey), routed(e)),
			either(len(e.Queues) == 0, "was dead-lettered from "+queue+" to no queue", "")
	case replay.Drop:
		sentence = "by " + either(e.Queue == "", exchangeName(e.Exchange), queue) + ": " + why(e.Reason)
		if strings.HasSuffix(e.Reason, "_deleted") && e.DeliveryTag == 0 {
			sentence += " by " + who(e)
		}
		return sentence, "was dropped " + sentence
	case replay.Purge:
		sentence = "from " + queue + " by " + who(e)
		return sentence, "was purged " + sentence
	case replay.ReplaySend:
		return "sent to another broker by replay " + word(e.Name), ""
	case replay.ReplaySkip:
		return "passed over by replay " + word(e.Name) + ": " + whyUnsent(e.Reason), ""
	case replay.Read:
		return "shown to " + who(e), ""
	case replay.Erase:
		return fmt.Sprintf("its properties and body are destroyed by erasure %d", e.Job), "has been erased"
	}
	return eventDetails(e), ""
}

func narratePublish(e *replay.Event) (sentence, ending string) {
	sentence = "by " + who(e)
	if e.CopyOf != 0 {
		sentence = fmt.Sprintf("copied from #%d by replay %s", e.CopyOf, word(e.Name))
	}
	sentence += fmt.Sprintf(", %s%s, to %s with key %s", humanize.IBytes(uint64(*e.Size)), either(e.Persistent, "", ", transient"), exchangeName(e.Exchange), word(e.RoutingKey))
	if e.VHost != "/" && e.VHost != "" {
		sentence += " in vhost " + word(e.VHost)
	}
	if e.RolledBack {
		return sentence + "; its transaction was rolled back", "was never committed"
	}
	return sentence + routed(e), ""
}

func routed(e *replay.Event) string { return " -> " + cmp.Or(words(e.Queues), "no queue") }

func exchangeName(name string) string {
	return either(name == "", "the default exchange", "exchange "+word(name))
}

func holderName(c *replay.Client) string {
	return either(c.Consumer == "", "basic.get", word(c.Consumer))
}

// who names the client or the operator behind an event.
func who(e *replay.Event) string {
	switch {
	case e.Operator != "":
		return "operator " + word(e.Operator)
	case e.Connection == 0 && e.Type == replay.Drop:
		return "the broker"
	}
	return clientName(&e.Client)
}

func clientName(c *replay.Client) string {
	// Retention or damage has taken its connection's record.
	if c.Connection == 0 {
		return "a client that history no longer names"
	}
	name := word(c.User) + " at " + printable(c.Address)
	if c.ConnectionName != "" {
		name += " as " + word(c.ConnectionName)
	}
	return name
}

// why spells out the reasons whose names do not speak for themselves.
func why(reason string) string {
	return cmp.Or(map[string]string{
		"maxlen":         "the queue was full",
		"delivery_limit": "delivered too often",
		"duplicate":      "it was a duplicate",
		"cycle":          "dead-lettered in a circle",
		"transient":      "it was transient, and the broker restarted",
		"crash":          "the broker crashed",
		"shutdown":       "the broker stopped",
		"recover":        "basic.recover",
		"replayed":       "a replay moved it back",
	}[reason], printable(strings.ReplaceAll(reason, "_", " ")))
}

// whyUnsent spells out why a replay does not send a message.
func whyUnsent(reason string) string {
	return cmp.Or(map[string]string{
		"erased":          "its payload has been erased",
		"not_kept":        "its payload is no longer kept",
		"damaged":         "it is damaged, or was lost to damage",
		"rolled_back":     "its transaction was rolled back",
		"not_dead_letter": "it is not a dead letter",
		"not_ready":       "it is no longer Ready in its queue",
		"no_route":        "its exchange routes it to no queue",
		"no_room":         "its properties leave no room for a copy's headers",
		"already_sent":    "a replay has sent it there already",
		"being_sent":      "a running replay is sending it there",
		"duplicate":       "it is a copy of another matching message",
	}[reason], why(reason))
}
