// Package record declares every kind of record that the log can hold, and its encoding.
//
// A message, and anything that lasts (a queue, a binding, a channel, a consumer), is identified by the number of the
// record that created it. Names can be reused; numbers never are.
//
// A record's body is one type byte and then the fields, in the order of the type's fields method. A later version may
// append fields: if a body ends early, the remaining fields are zero.
//
// # Adding a record type
//
//  1. Declare it here, in the file for its subject: a struct with the methods kind and fields, and refs if it refers
//     to messages or has a payload (see [Refs]). Append its kind and its constructor to the lists in record.go, and
//     its row to docs/format.md.
//  2. Apply it in package index, in apply and applyInGap. A plain [Definition] or [Ending] needs nothing there.
//  3. Give it an event type in eventsOf, in replay/mapping.go. Events and metrics both follow from that. Fill in its
//     details in replay/describe.go, and if it moves messages, follow them in replay/trace.go.
//
// Each of the three packages has a TestEveryRecordType… that fails, naming the file, until its step is done.
// docs/contributing/releases.md says when a broker may begin to write the new type.
package record

import (
	"errors"
	"fmt"
	"time"
)

// Number is a record's position in the log, from 1. Zero means none.
type Number uint64

// Time is a log time in microseconds, or zero for none. It equals Unix time only until the wall clock is set, so convert it with
// [ClockPeriods] before showing it.
type Time int64

// At returns t as a record's time.
func At(t time.Time) Time { return Time(t.UnixMicro()) }

// UTC returns t as a time.Time, without converting it to wall-clock time.
func (t Time) UTC() time.Time { return time.UnixMicro(int64(t)).UTC() }

// AddMillis returns the time ms milliseconds after t.
func (t Time) AddMillis(ms int64) Time { return t + Time(ms*1000) }

// Hash is the SHA-256 of a payload, which begins with its own random salt.
type Hash [32]byte

// A Record is one thing that happened.
type Record interface {
	kind() kind
	fields(*codec)
}

// kind is a body's first byte. Stored logs depend on these values.
type kind byte

const (
	kindStart kind = iota + 1
	kindStop
	kindRecovery
	kindVHostAdd
	kindVHostDelete
	kindUserSet
	kindUserDelete
	kindGrant
	kindRevoke
	kindLoginFailures
	kindExchangeDeclare
	kindExchangeDelete
	kindQueueDeclare
	kindQueueDelete
	kindBind
	kindUnbind
	kindConnectionOpen
	kindConnectionClose
	kindChannelOpen
	kindChannelClose
	kindChannelMode
	kindQos
	kindConsume
	kindCancel
	kindPublish
	kindConfirm
	kindReturn
	kindDeliver
	kindAck
	kindNack
	kindRequeue
	kindRetry
	kindRemove
	kindDeadLetter
	kindRelease
	kindPurge
	kindDropTransient
	kindTransaction
	kindAbandon
	kindSnapshot
	kindReplayStart
	kindReplaySelect
	kindReplayAdvance
	kindReplayEnd
	kindShorten
	kindHold
	kindHoldRelease
	kindEraseStart
	kindEraseSelect
	kindEraseEnd
	kindRestore
	kindLost
	kindSalvage
	kindDiscard
	kindParameter
	kindParameterClear
	kindRead
	kindMembers
	kindFormat
	kindPark
	kindUnpark
	kindSearch
	kindRetention
	kindClock
	kindDeletionStart
	kindDeletionEnd
)

func create[T any, P interface {
	*T
	Record
}]() Record {
	return P(new(T))
}

var constructors = [...]func() Record{
	kindStart:           create[Start],
	kindStop:            create[Stop],
	kindRecovery:        create[Recovery],
	kindVHostAdd:        create[VHostAdd],
	kindVHostDelete:     create[VHostDelete],
	kindUserSet:         create[UserSet],
	kindUserDelete:      create[UserDelete],
	kindGrant:           create[Grant],
	kindRevoke:          create[Revoke],
	kindLoginFailures:   create[LoginFailures],
	kindExchangeDeclare: create[ExchangeDeclare],
	kindExchangeDelete:  create[ExchangeDelete],
	kindQueueDeclare:    create[QueueDeclare],
	kindQueueDelete:     create[QueueDelete],
	kindBind:            create[Bind],
	kindUnbind:          create[Unbind],
	kindConnectionOpen:  create[ConnectionOpen],
	kindConnectionClose: create[ConnectionClose],
	kindChannelOpen:     create[ChannelOpen],
	kindChannelClose:    create[ChannelClose],
	kindChannelMode:     create[ChannelMode],
	kindQos:             create[Qos],
	kindConsume:         create[Consume],
	kindCancel:          create[Cancel],
	kindPublish:         create[Publish],
	kindConfirm:         create[Confirm],
	kindReturn:          create[Return],
	kindDeliver:         create[Deliver],
	kindAck:             create[Ack],
	kindNack:            create[Nack],
	kindRequeue:         create[Requeue],
	kindRetry:           create[Retry],
	kindRemove:          create[Remove],
	kindDeadLetter:      create[DeadLetter],
	kindRelease:         create[Release],
	kindPurge:           create[Purge],
	kindDropTransient:   create[DropTransient],
	kindTransaction:     create[Transaction],
	kindAbandon:         create[Abandon],
	kindSnapshot:        create[Snapshot],
	kindReplayStart:     create[ReplayStart],
	kindReplaySelect:    create[ReplaySelect],
	kindReplayAdvance:   create[ReplayAdvance],
	kindReplayEnd:       create[ReplayEnd],
	kindShorten:         create[Shorten],
	kindHold:            create[Hold],
	kindHoldRelease:     create[HoldRelease],
	kindEraseStart:      create[EraseStart],
	kindEraseSelect:     create[EraseSelect],
	kindEraseEnd:        create[EraseEnd],
	kindRestore:         create[Restore],
	kindLost:            create[Lost],
	kindSalvage:         create[Salvage],
	kindDiscard:         create[Discard],
	kindParameter:       create[Parameter],
	kindParameterClear:  create[ParameterClear],
	kindRead:            create[Read],
	kindMembers:         create[Members],
	kindFormat:          create[Format],
	kindPark:            create[Park],
	kindUnpark:          create[Unpark],
	kindSearch:          create[Search],
	kindRetention:       create[Retention],
	kindClock:           create[Clock],
	kindDeletionStart:   create[DeletionStart],
	kindDeletionEnd:     create[DeletionEnd],
}

var (
	// ErrMalformed means that a body is not a record.
	ErrMalformed = errors.New("malformed record")
	// ErrNewer means that a body has a type or fields that this version does not know.
	ErrNewer = errors.New("record written by a newer version of Spoor; upgrade to read it")
)

// An Encoder turns records into bodies. The zero value is ready to use.
type Encoder struct{ c codec }

// Encode returns r's body, which is valid until the next call.
func (e *Encoder) Encode(r Record) []byte {
	e.c.buf = append(e.c.buf[:0], byte(r.kind()))
	r.fields(&e.c)
	return e.c.buf
}

// Encode returns r's body in a new slice.
func Encode(r Record) []byte { return new(Encoder).Encode(r) }

// A Decoder turns bodies into records, and reuses the memory of the most frequent types. The zero value is ready to use.
type Decoder struct {
	c       codec
	publish Publish
	confirm Confirm
	deliver Deliver
	ack     Ack
}

// Decode returns the record in body, and keeps no reference to body. A
// Publish, Confirm, Deliver or Ack is valid only until the next call.
func (d *Decoder) Decode(body []byte) (Record, error) {
	if len(body) == 0 || body[0] == 0 {
		return nil, ErrMalformed
	}
	var r Record
	switch k := kind(body[0]); {
	case k == kindPublish:
		r = &d.publish
	case k == kindConfirm:
		r = &d.confirm
	case k == kindDeliver:
		r = &d.deliver
	case k == kindAck:
		r = &d.ack
	case int(k) < len(constructors):
		r = constructors[k]()
	default:
		return nil, fmt.Errorf("type %d: %w", k, ErrNewer)
	}
	d.c = codec{buf: body[1:], reading: true}
	r.fields(&d.c)
	if d.c.err == nil && len(d.c.buf) > 0 {
		d.c.err = ErrNewer
	}
	if d.c.err != nil {
		return nil, fmt.Errorf("type %d: %w", body[0], d.c.err)
	}
	return r, nil
}

// Decode returns the record in body, which shares memory with nothing.
func Decode(body []byte) (Record, error) { return new(Decoder).Decode(body) }
