package replay

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record/field"
	"github.com/spoormq/spoor/internal/resource/throttle"
)

const (
	// maxGroups is how many groups one queue's failures are told apart in, and maxGroupHeaders by how many headers.
	maxGroups       = 1000
	maxGroupHeaders = 3
	groupSamples    = 3
	// A queue is taken to hold no failures if it has no parked message, no dead letter of this broker's among its first
	// probedEntries messages, and no published x-death among its first probedMessages.
	probedEntries  = 10_000
	probedMessages = 10
)

// The values of FailureGroup.Kind, in the order in which a queue's groups are listed.
const (
	// GroupFailures has failures that agree in all that they are grouped by.
	GroupFailures = "failures"
	// GroupUnreadable has those whose headers cannot be read, since their payloads are damaged.
	GroupUnreadable = "unreadable"
	// GroupOther has those of all further groups, once there are 1,000.
	GroupOther = "other"
	// GroupNotFailed has the queue's ordinary messages.
	GroupNotFailed = "not_failed"
)

var groupKinds = []string{GroupFailures, GroupUnreadable, GroupOther, GroupNotFailed}

// FailureGrouping says what the failures in a group have in common.
type FailureGrouping struct {
	Cause, Source bool
	// Headers are the names of up to three headers, as a consumer would get them.
	Headers []string
}

// ParseFailureGrouping parses a list such as cause, source, header:NAME. An empty list means the cause and the source.
func ParseFailureGrouping(by []string) (g FailureGrouping, err error) {
	g.Cause, g.Source = len(by) == 0, len(by) == 0
	for _, word := range by {
		name, isHeader := strings.CutPrefix(word, "header:")
		switch {
		case word == "cause":
			g.Cause = true
		case word == "source":
			g.Source = true
		case !isHeader:
			return g, fmt.Errorf("failures cannot be grouped by %.40q; choose among cause, source and header:NAME", word)
		case !slices.Contains(g.Headers, name):
			g.Headers = append(g.Headers, name)
		}
	}
	return g, g.validate()
}

// Words returns the list that [ParseFailureGrouping] takes.
func (g FailureGrouping) Words() (by []string) {
	if g.Cause {
		by = append(by, "cause")
	}
	if g.Source {
		by = append(by, "source")
	}
	for _, name := range g.Headers {
		by = append(by, "header:"+name)
	}
	return by
}

func (g FailureGrouping) validate() error {
	if len(g.Headers) > maxGroupHeaders {
		return fmt.Errorf("failures can be grouped by up to %d headers, and not %d", maxGroupHeaders, len(g.Headers))
	}
	for _, name := range g.Headers {
		if name == "" || len(name) > field.MaxShortString || !utf8.ValidString(name) {
			return fmt.Errorf("a header's name must be 1 to %d bytes of UTF-8, as in header:x-exception, and not %.40q", field.MaxShortString, name)
		}
	}
	return nil
}

// FailureGroup counts some of the messages that a queue holds.
type FailureGroup struct {
	VHost string `json:"vhost"`
	Queue string `json:"queue"`
	// Kind is [GroupFailures], or says which messages are counted apart.
	Kind string `json:"kind"`
	// Cause, Source and Headers are set as far as they were grouped by. Headers is a JSON object, with null for a missing header, and
	// with long values cut short. The Cause of ordinary messages is [CauseNone].
	Cause   string          `json:"cause,omitempty"`
	Source  string          `json:"source,omitempty"`
	Headers json.RawMessage `json:"headers,omitempty"`

	Count uint64 `json:"count"`
	// Parked is how many of them are parked, and Bytes sums their bodies.
	Parked uint64 `json:"parked,omitempty"`
	Bytes  uint64 `json:"bytes"`
	// Oldest and Newest are times of death. For a message that has not been dead-lettered, they take the time of its publish.
	Oldest time.Time `json:"oldest"`
	Newest time.Time `json:"newest"`
	// Samples are the first three in the queue.
	Samples []Sample `json:"samples"`

	// condition is an expression that selects the group's values of the headers.
	condition string
}

// Sample is one message of a [FailureGroup].
type Sample struct {
	Message   uint64    `json:"message"`
	MessageID string    `json:"message_id,omitempty"`
	Time      time.Time `json:"time"`
}

func (s Sample) String() string { return fmt.Sprintf("#%d", s.Message) }

// Narrow takes the filter of the query that gave g, and returns one that selects just g's messages. It reports false if no filter
// does.
func (g *FailureGroup) Narrow(f Filter) (_ Filter, ok bool) {
	f.VHost, f.Queue, f.Where = g.VHost, g.Queue, both(f.Where, g.condition)
	f.Cause, f.Source = cmp.Or(g.Cause, f.Cause, CauseAny), cmp.Or(g.Source, f.Source)
	return f, (g.Kind == GroupFailures || g.Kind == GroupNotFailed) && len(f.Where) <= maxWhere
}

// Failures groups the messages that f.Queue holds now and that match f: its dead letters, and its parked messages. It leaves out
// Unacked ones. The largest group is visited first, and the ordinary messages last.
//
// If f names no queue, it does that for each queue in which a brief look finds failures, and leaves out their ordinary messages.
func (h *History) Failures(ctx context.Context, f Filter, by FailureGrouping, visit func(FailureGroup) error) error {
	if err := by.validate(); err != nil {
		return err
	}
	if f.Queue == "" && f.Cause == CauseNone {
		return errors.New("name the queue whose ordinary messages to count")
	} else if f.Queue == "" {
		f.Cause = cmp.Or(f.Cause, CauseAny)
	}
	return h.withHeld(ctx, nil, When{}, f, func(l *heldLister) error {
		l.headers = by.Headers
		if f.Queue != "" {
			c, err := l.container()
			if err != nil {
				return err
			}
			return l.group(c, by, visit)
		}
		queues, err := Scope{VHost: f.VHost}.queues(l.state)
		fr := newFailureReader(l.nameResolver)
		for i := 0; i < len(queues) && err == nil; i++ {
			if fr.findsFailure(queues[i]) {
				err = l.group(containerOf(queues[i]), by, visit)
			}
			err = cmp.Or(err, l.err, throttle.Yield(ctx))
		}
		return err
	})
}

// findsFailure takes a brief look at a queue.
func (fr *failureReader) findsFailure(q *index.Queue) bool {
	if q.Counts().Parked > 0 {
		return true
	}
	seen := 0
	for _, p := range heldParts(q) {
		for e := range p.entries {
			if seen++; e.Overlay != 0 || seen > probedEntries {
				return e.Overlay != 0
			}
			if seen <= probedMessages {
				if _, ok := fr.readPublish(e.Message); ok && fr.publishedDeath(e.Message, q.Declared.Name) != nil {
					return true
				}
			}
		}
	}
	return false
}

type failureKey struct {
	kind, cause, source string
	conditions          [maxGroupHeaders]string
}

func (g FailureGrouping) keyOf(it *heldItem) failureKey {
	if it.Cause == "" {
		return failureKey{kind: GroupNotFailed, cause: CauseNone}
	}
	key := failureKey{kind: GroupFailures, cause: choose(g.Cause, it.Cause, ""), source: choose(g.Source, it.Source, "")}
	for i := range g.Headers {
		if it.headers[i] == nil {
			key.kind = GroupUnreadable
		} else {
			key.conditions[i] = it.headers[i].condition
		}
	}
	return key
}

// group visits the groups of one queue.
func (l *heldLister) group(c container, by FailureGrouping, visit func(FailureGroup) error) error {
	groups := map[failureKey]*FailureGroup{}
	var g *FailureGroup
	var last failureKey
	err := l.list(c, func(it *heldItem) error {
		// Failures come in runs.
		if key := by.keyOf(it); key != last {
			if last, g = key, groups[key]; g == nil && len(groups) >= maxGroups && key.kind != GroupNotFailed {
				key = failureKey{kind: GroupOther}
				g = groups[key]
			}
			if g == nil {
				g = newGroup(&c, &key, by.Headers, it)
				groups[key] = g
			}
		}
		g.add(&it.Held)
		return nil
	})
	if other := groups[failureKey{kind: GroupOther}]; other != nil && err == nil {
		l.options.note("queue %q has more than %d groups, so %d failures are counted together; group by less, or add a filter", c.queue, maxGroups, other.Count)
	}
	for _, g := range slices.SortedFunc(maps.Values(groups), compareGroups) {
		if err == nil {
			err = visit(*g)
		}
	}
	return err
}

func compareGroups(a, b *FailureGroup) int {
	return cmp.Or(cmp.Compare(slices.Index(groupKinds, a.Kind), slices.Index(groupKinds, b.Kind)), cmp.Compare(b.Count, a.Count),
		cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.Source, b.Source), cmp.Compare(a.condition, b.condition))
}

func newGroup(c *container, key *failureKey, headers []string, first *heldItem) *FailureGroup {
	g := &FailureGroup{VHost: c.vhost, Queue: c.queue, Kind: key.kind, Cause: key.cause, Source: key.source, Oldest: first.Time, Newest: first.Time}
	if key.kind == GroupFailures && len(headers) > 0 {
		values := map[string]json.RawMessage{}
		for i, name := range headers {
			values[name] = first.headers[i].shown
		}
		g.Headers, _ = json.Marshal(values) // they are valid JSON
		g.condition = strings.Join(key.conditions[:len(headers)], " && ")
	}
	return g
}

func (g *FailureGroup) add(h *Held) {
	g.Count, g.Bytes = g.Count+1, g.Bytes+uint64(h.Size)
	if causeIn(h.State) != "" {
		g.Parked++
	}
	if h.Time.Before(g.Oldest) {
		g.Oldest = h.Time
	} else if h.Time.After(g.Newest) {
		g.Newest = h.Time
	}
	if len(g.Samples) < groupSamples {
		g.Samples = append(g.Samples, Sample{uint64(h.Message), h.MessageID(), h.Time})
	}
}
