package replay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/wal"
)

// Besides the causes themselves, [Filter.Cause] takes these.
const (
	// CauseAny selects all failures.
	CauseAny = "any"
	// CauseNone selects the messages in a queue that have not failed.
	CauseNone = "none"
)

var causes = []string{
	record.Rejected.String(), record.Expired.String(), record.MaxLength.String(), record.DeliveryLimit.String(), record.Damaged.String(),
}

func validateFailure(cause, source string) error {
	switch {
	case cause != "" && cause != CauseAny && cause != CauseNone && !slices.Contains(causes, cause):
		return fmt.Errorf("there is no cause %.40q; the causes are %s, or %s", cause, strings.Join(causes, ", "), CauseAny)
	case cause == CauseNone && source != "":
		return errors.New("a message that has not failed has no source; leave out the source, or choose another cause")
	case len(source) > field.MaxShortString:
		return fmt.Errorf("the source queue's name has %d bytes, and the limit is %d", len(source), field.MaxShortString)
	}
	return nil
}

// causeIn returns why a message in this state is a failure of its own queue, or "".
func causeIn(state string) string {
	switch state {
	case stateParked:
		return record.DeliveryLimit.String()
	case stateDamaged:
		return record.Damaged.String()
	}
	return ""
}

// Failure says why, where and when a message last failed. It is zero if the message never has.
type Failure struct {
	// Cause and Source are as in a [Filter].
	Cause    string    `json:"cause,omitempty"`
	Source   string    `json:"source,omitempty"`
	FailedAt time.Time `json:"failed_at,omitzero"`
	// AddedHeaders is a JSON object with the headers that the broker gave that copy, such as x-death. They replace published ones of
	// the same names.
	AddedHeaders json.RawMessage `json:"added_headers,omitempty"`
}

// A failureReader reads the records and headers that tell how messages failed, for one goroutine. It is quickest in the order of
// the log. After a failure of its own it sets err, and finds nothing.
type failureReader struct {
	*nameResolver
	letters, publishes *wal.SequentialReader
	records            record.Decoder

	// These are reused for each message.
	letter  record.DeadLetter
	publish record.Publish
	content message.Content
	// death is what the last x-death header said, and deathHeader is that header, encoded.
	death       *message.PublishedDeath
	deathHeader []byte
	// isQuorum has the queues that have been asked about.
	isQuorum map[record.Number]bool
}

func newFailureReader(ns *nameResolver) *failureReader {
	return &failureReader{nameResolver: ns, letters: ns.log.Sequential(), publishes: ns.log.Sequential(), isQuorum: map[record.Number]bool{}}
}

// readInto returns the time of record n. It reports false if the record is of another type than r, or is gone.
func (fr *failureReader) readInto(from *wal.SequentialReader, n record.Number, r record.Record) (at record.Time, ok bool) {
	stored, err := from.Record(uint64(n))
	if err == nil {
		ok, err = fr.records.DecodeInto(stored.Body, r)
	}
	if err != nil && fr.err == nil && !errors.Is(err, wal.ErrNotKept) {
		fr.err = fmt.Errorf("record %d: %w", n, err)
	}
	return record.Time(stored.Time), ok
}

// readLetter reads record n into letter, if it is a DeadLetter.
func (fr *failureReader) readLetter(n record.Number) (record.Time, bool) {
	return fr.readInto(fr.letters, n, &fr.letter)
}

// readPublish reads record n into publish, if it is a Publish.
func (fr *failureReader) readPublish(n record.Number) (record.Time, bool) {
	return fr.readInto(fr.publishes, n, &fr.publish)
}

// readContent reads the payload of message n into content, unless it is gone or damaged. n must be a Publish.
func (fr *failureReader) readContent(n record.Number) bool {
	payload, err := fr.publishes.Payload(uint64(n))
	if err == nil {
		err = fr.content.Read(payload)
	}
	if err != nil && fr.err == nil && !errors.Is(err, wal.ErrGone) && !errors.Is(err, wal.ErrDamaged) {
		fr.err = fmt.Errorf("the payload of message %d: %w", n, err)
	}
	return err == nil
}

// publishedDeath returns what the x-death header of message n says, or nil. It must follow readPublish(n). The header does not
// count in the queue that it names, since the message has then been sent back there.
func (fr *failureReader) publishedDeath(n record.Number, queue string) *message.PublishedDeath {
	if fr.publish.NoDeathHeader || !fr.readContent(n) {
		return nil
	}
	if header := field.FindHeader(fr.content.Properties, message.DeathHeader); !bytes.Equal(header, fr.deathHeader) {
		value, _ := field.ParseValue(header) // what does not parse is no death
		death, ok := message.ReadPublishedDeath(value)
		fr.death, fr.deathHeader = choose(ok, &death, nil), append(fr.deathHeader[:0], header...)
	}
	if fr.death == nil || fr.death.Queue == queue {
		return nil
	}
	return fr.death
}

// timeOfDeath does not believe a time after the message was published here.
func timeOfDeath(d *message.PublishedDeath, published time.Time) time.Time {
	if d.Time > 0 && int64(d.Time) < published.Unix() {
		return time.Unix(int64(d.Time), 0).UTC()
	}
	return published
}

// matchesFailure tests an event of a copy of m against the filter's Cause and Source.
func (l *listing) matchesFailure(e *Event, m *origin, c *copyState) bool {
	f, fr := &l.filter, l.failures
	if !f.selectsFailures() {
		return true
	}
	own := causeIn(l.copy.state)
	switch {
	case e.Type == Park:
		own = causeIn(choose(e.Reason == record.Damaged.String(), stateDamaged, stateParked))
	case (e.Type == Drop || e.Type == Expire) && slices.Contains(causes, e.Reason):
		own = e.Reason
	}
	if own != "" && f.matchesFailure(own, e.Queue) {
		return true
	}
	if c.overlay != 0 {
		_, ok := fr.readLetter(c.overlay)
		return ok && f.matchesFailure(fr.letter.Reason.String(), l.subject(fr.letter.Queue).queue)
	}
	if _, ok := fr.readPublish(m.number); ok {
		d := fr.publishedDeath(m.number, e.Queue)
		return d != nil && !slices.Contains(e.Queues, d.Queue) && f.matchesFailure(d.Reason.String(), d.Queue)
	}
	return false
}

// lastFailure returns the latest dead-lettering or parking of any copy of message n, or else what its published x-death says.
func (l *listing) lastFailure(ctx context.Context, n record.Number) (f Failure, err error) {
	fr := newFailureReader(l.nameResolver)
	var item record.Item
	err = l.history.lookups.Scan(ctx, lookup.Query{From: n, Messages: []record.Number{n}}, func(stored wal.Record, r record.Record) error {
		at := l.clock.Wall(record.Time(stored.Time))
		switch r := r.(type) {
		case *record.DeadLetter:
			f = Failure{Cause: r.Reason.String(), Source: l.subject(r.Queue).queue, FailedAt: at}
			item = record.Item{Message: n, Position: record.PositionOf(0, record.Number(stored.Number))}
		case *record.Park:
			if i := slices.IndexFunc(r.Items, func(it record.Item) bool { return it.Message == n }); i >= 0 {
				cause := causeIn(choose(r.Reason == record.Damaged, stateDamaged, stateParked))
				f, item = Failure{Cause: cause, Source: l.subject(r.Items[i].Queue).queue, FailedAt: at}, r.Items[i]
			}
		}
		return l.err
	})
	if err != nil {
		return f, err
	}
	// An undo's copy of a dead letter has failed as that had.
	if _, ok := fr.readPublish(n); ok && f.Cause == "" && fr.publish.Restores.Overlay != 0 {
		if at, ok := fr.readLetter(fr.publish.Restores.Overlay); ok {
			f = Failure{Cause: fr.letter.Reason.String(), Source: l.subject(fr.letter.Queue).queue, FailedAt: l.clock.Wall(at)}
			item = record.Item{Message: n, Position: record.PositionOf(0, n)}
		}
	}
	if f.Cause != "" {
		c := fr.copyOfItem(ctx, l.history, &item)
		added, err := c.headers(fr.letters, nil)
		if err == nil && len(added) > 0 {
			f.AddedHeaders, err = json.Marshal(added.ToJSON(field.ShortestNumbers))
		}
		return f, cmp.Or(choose(errors.Is(err, wal.ErrDamaged), nil, err), l.err)
	}
	if at, ok := fr.readPublish(n); ok {
		if d := fr.publishedDeath(n, ""); d != nil {
			f = Failure{Cause: d.Reason.String(), Source: d.Queue, FailedAt: timeOfDeath(d, l.clock.Wall(at))}
		}
	}
	return f, l.err
}
