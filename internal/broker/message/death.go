package message

import (
	"fmt"
	"slices"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

// Death describes one dead-lettering of a message, as in an x-death entry.
type Death struct {
	Queue  string
	Reason record.Reason
	Time   record.Time
	// Exchange is the dead-letter exchange. The message gets RoutingKey if NewKey is set, and otherwise keeps its routing keys.
	Exchange, RoutingKey string
	NewKey               bool
}

const (
	// deathHeaders is how many headers dead-lettering adds.
	deathHeaders = 7
	// usualOverlay has room for the overlay of a first death.
	usualOverlay = 512
)

// DeadLetter turns a restored message into its dead letter, whose Payload is the overlay: a salt, then an AMQP field table with the dead
// letter's exchange, key, cc, bcc and x-death headers.
//
// Only this broker's own x-death entries count. An x-death header from a client is replaced, or a client that retries by
// republishing would look like a cycle.
func (m *Message) DeadLetter(d Death, salt Salt) {
	history := m.history()
	i := slices.IndexFunc(history, func(entry any) bool {
		return tableValue[string](entry, "queue") == d.Queue && tableValue[string](entry, "reason") == d.Reason.String()
	})
	var entry field.Table
	if i >= 0 {
		entry, _ = history[i].(field.Table)
		entry = entry.With("count", tableValue[int64](entry, "count")+1)
		history = slices.Delete(slices.Clone(history), i, i+1)
	} else {
		entry = m.firstEntry(d)
	}
	deaths := append(make(field.Table, 0, deathHeaders), m.deaths...)
	deaths.Set("x-death", append([]any{entry}, history...))
	var exchange, queue, reason any = m.Exchange, d.Queue, d.Reason.String()
	if m.deaths == nil {
		deaths.Set("x-first-death-exchange", exchange)
		deaths.Set("x-first-death-queue", queue)
		deaths.Set("x-first-death-reason", reason)
	}
	deaths.Set("x-last-death-exchange", exchange)
	deaths.Set("x-last-death-queue", queue)
	deaths.Set("x-last-death-reason", reason)

	if m.Exchange = d.Exchange; d.NewKey {
		m.RoutingKey, m.CC, m.BCC = d.RoutingKey, nil, nil
	}
	m.setDeaths(deaths)
	m.Payload = field.AppendTable(append(make([]byte, 0, usualOverlay), salt[:]...), field.Table{
		{Name: "exchange", Value: m.Exchange}, {Name: "key", Value: m.RoutingKey},
		{Name: "cc", Value: arrayOf(m.CC)}, {Name: "bcc", Value: arrayOf(m.BCC)}, {Name: "headers", Value: deaths},
	})
	m.Seal()
}

func (m *Message) firstEntry(d Death) field.Table {
	entry := field.Table{
		{Name: "count", Value: int64(1)},
		{Name: "reason", Value: d.Reason.String()},
		{Name: "queue", Value: d.Queue},
		{Name: "time", Value: field.Timestamp(d.Time.UTC().Unix())},
		{Name: "exchange", Value: m.Exchange},
		{Name: "routing-keys", Value: arrayOf(append([]string{m.RoutingKey}, m.CC...))},
	}
	if m.Properties.Present&field.HasExpiration != 0 {
		entry = entry.With("original-expiration", m.Properties.Expiration)
	}
	return entry
}

// WouldCycle reports whether entering this queue would complete a dead-letter cycle that involves no consumer: the message was
// dead-lettered from it before, and has not been rejected since.
func (m *Message) WouldCycle(queue string) bool {
	for _, entry := range m.history() {
		if tableValue[string](entry, "reason") == record.Rejected.String() {
			return false
		}
		if tableValue[string](entry, "queue") == queue {
			return true
		}
	}
	return false
}

// DeathHeader lists a message's dead-letterings, the latest first.
const DeathHeader = "x-death"

// A PublishedDeath is the latest entry of an x-death header that a message was published with, as are the dead letters that come
// from RabbitMQ. It is only the publisher's claim.
type PublishedDeath struct {
	Queue  string
	Reason record.Reason
	// Time is 0 if the entry has none.
	Time field.Timestamp
	// Exchange and RoutingKeys are how the message had reached Queue.
	Exchange    string
	RoutingKeys []string
}

// ReadPublishedDeath takes the value of an x-death header. It reports false unless the first entry names a queue, and one of
// RabbitMQ's four reasons.
func ReadPublishedDeath(header any) (d PublishedDeath, ok bool) {
	entries, _ := header.([]any)
	if len(entries) == 0 {
		return d, false
	}
	entry := entries[0]
	d.Queue, d.Exchange = tableValue[string](entry, "queue"), tableValue[string](entry, "exchange")
	d.RoutingKeys, d.Time = stringsOf(tableValue[any](entry, "routing-keys")), tableValue[field.Timestamp](entry, "time")
	// JSON has no timestamps, so a message that has passed through the management API has a number.
	if seconds, ok := field.Integer(tableValue[any](entry, "time")); ok {
		d.Time = field.Timestamp(seconds)
	}
	for d.Reason = record.Rejected; d.Reason <= record.DeliveryLimit; d.Reason++ {
		if d.Reason.String() == tableValue[string](entry, "reason") {
			return d, d.Queue != "" && len(d.Queue) <= field.MaxShortString
		}
	}
	return d, false
}

// IsDeadLetter reports whether the broker has dead-lettered this copy.
func (m *Message) IsDeadLetter() bool { return m.deaths != nil }

// DiedIn reports whether this copy has been dead-lettered from a queue.
func (m *Message) DiedIn(queue string) bool {
	return slices.ContainsFunc(m.history(), func(entry any) bool { return tableValue[string](entry, "queue") == queue })
}

// DeathCount returns the count of the latest x-death entry, or 0.
func (m *Message) DeathCount() int64 {
	if history := m.history(); len(history) > 0 {
		return tableValue[int64](history[0], "count")
	}
	return 0
}

// history returns the entries of x-death, the latest first.
func (m *Message) history() []any {
	if m.deaths == nil {
		return nil
	}
	return tableValue[[]any](m.deaths, "x-death")
}

func (m *Message) readOverlay(payload []byte) error {
	overlay, err := field.ParseTable(payload[min(len(payload), len(Salt{})):])
	if err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	m.Exchange, m.RoutingKey = tableValue[string](overlay, "exchange"), tableValue[string](overlay, "key")
	m.CC, m.BCC = stringsOf(tableValue[any](overlay, "cc")), stringsOf(tableValue[any](overlay, "bcc"))
	m.setDeaths(tableValue[field.Table](overlay, "headers"))
	return nil
}

// setDeaths sets the x-death headers. It removes the expiration property, or the dead letter would expire again in its next queue.
func (m *Message) setDeaths(deaths field.Table) {
	m.deaths, m.Properties.Headers = deaths, slices.Grow(m.Properties.Headers, len(deaths))
	for _, f := range deaths {
		m.setHeader(f.Name, f.Value)
	}
	m.Properties.Present &^= field.HasExpiration
	m.Properties.Expiration, m.TTL = "", NoTTL
}

// tableValue is field.Lookup for a value that may not be a table.
func tableValue[T any](table any, name string) T {
	t, _ := table.(field.Table)
	return field.Lookup[T](t, name)
}
