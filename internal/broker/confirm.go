package broker

import (
	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/broker/status"
	"github.com/spoormq/spoor/internal/record"
)

func (b *Broker) enableConfirms(ch *channel) *status.Error {
	if ch.transaction != nil {
		return status.Errorf(status.Invalid, "cannot switch from tx to confirm mode")
	}
	if !ch.confirms {
		ch.confirms = true
		b.emit(&record.ChannelMode{Channel: ch.number, Confirms: true})
	}
	return nil
}

// confirm answers the publish of message n. Answers go in order, so an Accepted with Multiple never covers a publish
// that is to be refused.
func (b *Broker) confirm(ch *channel, n record.Number, refused bool) {
	if refused || len(ch.unconfirmed) == record.MaxItems {
		b.flushConfirms()
	}
	ch.published++
	if refused {
		b.emit(&record.Confirm{Channel: ch.number, Refused: true, First: ch.published, Messages: []record.Number{n}})
		b.notify(ch, event.Refused{Number: uint64(ch.published)})
		return
	}
	if len(ch.unconfirmed) == 0 {
		b.confirming = append(b.confirming, ch)
	}
	ch.unconfirmed = append(ch.unconfirmed, n)
}

// flushConfirms confirms each channel's run of publishes with one record and one event.
func (b *Broker) flushConfirms() {
	for _, ch := range b.confirming {
		count := record.Tag(len(ch.unconfirmed))
		b.emit(&record.Confirm{Channel: ch.number, First: ch.published - count + 1, Messages: ch.unconfirmed})
		b.notify(ch, event.Accepted{Number: uint64(ch.published), Multiple: count > 1})
		ch.traffic.Confirmed += uint64(count)
		ch.unconfirmed = ch.unconfirmed[:0]
	}
	clear(b.confirming)
	b.confirming = b.confirming[:0]
}
