package retention

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/text/age"
	"github.com/spoormq/spoor/wal"
)

// Limits are those in force, and those that the settings ask for if some of these have to wait.
type Limits struct {
	InForce record.Limits
	Waiting *record.Limits
}

func limitsOf(inForce, configured record.Limits) *Limits {
	if inForce == configured {
		return &Limits{InForce: inForce}
	}
	return &Limits{InForce: inForce, Waiting: &configured}
}

// Limits returns the limits that this node goes by. A follower's are those that it would have as the leader.
func (k *Keeper) Limits() Limits { return *k.limits.Load() }

// limitsInForce is for comparing: an age that has no limit is the longest there is.
func (k *Keeper) limitsInForce() record.Limits {
	l := k.limits.Load().InForce
	l.MaxAge, l.PayloadMaxAge = orForever(l.MaxAge), orForever(l.PayloadMaxAge)
	return l
}

func orForever(limit time.Duration) time.Duration { return cmp.Or(limit, math.MaxInt64) }

// limitState is what is known of the limits between rounds.
type limitState struct {
	// recorded is the latest record of them, if there is one.
	recorded *record.Retention
	number   record.Number
	// decided says that the settings have been held against that record, and saved that the log has the result.
	decided, saved bool
	// reported is what the operator was last told, at reportedAt.
	reported   string
	reportedAt time.Time
	// gapsCountUntil is that of the record, for any goroutine to read.
	gapsCountUntil atomic.Int64
	gapReportedAt  time.Time
}

// retentionIn returns the record of the limits that is in force, or nil.
func retentionIn(state *index.State) (found *record.Retention, number record.Number) {
	for _, d := range index.DefinitionsOf[*record.Retention](state) {
		found, number = d.Record.(*record.Retention), d.Number
	}
	return found, number
}

// noteRetention follows what a leader records.
func (k *Keeper) noteRetention(r *record.Retention, number record.Number) {
	if s := &k.limitState; number > s.number {
		s.recorded, s.number, s.decided = r, number, false
	}
}

// updateLimits decides the limits, and records them as soon as the log's format allows.
// Nothing may be removed until it has succeeded.
func (k *Keeper) updateLimits(ctx context.Context) error {
	if err := k.decideLimits(); err != nil {
		return err
	}
	if s := &k.limitState; !s.saved && !k.node.Follows() {
		if err := k.saveLimits(ctx, k.limits.Load().InForce, record.Time(s.gapsCountUntil.Load()), record.Actor{}); err != nil {
			return err
		}
	}
	k.reportLimits()
	return nil
}

func (k *Keeper) decideLimits() error {
	s := &k.limitState
	if s.decided {
		return nil
	}
	if s.recorded != nil {
		s.gapsCountUntil.Store(int64(s.recorded.GapsCountUntil))
	}
	clock, err := k.node.Clock(context.Background())
	if err != nil {
		return err
	}
	h, err := surveyHistory(k.log, clock)
	if err != nil {
		return err
	}
	configured := k.options.limits()
	inForce := configured
	if !k.options.LowerAtOnce {
		inForce = decide(configured, s.recorded, h)
	}
	k.limits.Store(limitsOf(inForce, configured))
	r := s.recorded
	s.decided = true
	s.saved = r != nil && r.InForce == inForce && r.Configured == configured && r.Timeline == h.timeline &&
		!muchSmaller(r.DiskSize, h.disk.Total) && !muchSmaller(h.disk.Total, r.DiskSize)
	return nil
}

// saveLimits puts limits in force. Format 1 has no record for them, so there they last as long as this keeper.
func (k *Keeper) saveLimits(ctx context.Context, inForce record.Limits, gapsCountUntil record.Time, by record.Actor) error {
	var recordable bool
	k.node.PeekState(func(state *index.State) { recordable = state.Format() >= record.Format2 })
	if s := &k.limitState; recordable {
		disk, err := k.dir.Disk()
		if err != nil {
			return err
		}
		r := &record.Retention{
			InForce: inForce, Configured: k.options.limits(), Timeline: k.log.Timeline(), DiskSize: disk.Total, By: by, GapsCountUntil: gapsCountUntil,
		}
		k.node.PeekState(func(state *index.State) { _, r.Replaces = retentionIn(state) })
		var number record.Number
		if err := k.node.Do(ctx, func(b *broker.Broker) error { number = b.Note(r); return nil }); err != nil {
			return err
		}
		s.recorded, s.number, s.saved = r, number, true
		s.gapsCountUntil.Store(int64(gapsCountUntil))
	}
	k.limits.Store(limitsOf(inForce, k.options.limits()))
	return nil
}

// reportLimits logs the limits at the start and when they change, and reminds of those that wait.
func (k *Keeper) reportLimits() {
	s, limits := &k.limitState, k.Limits()
	text := Describe(limits.InForce)
	if text == s.reported && (limits.Waiting == nil || time.Since(s.reportedAt) < warnEvery) {
		return
	}
	first := s.reported == ""
	if text != s.reported && k.node.Follows() {
		k.logger.Info("retention limits, should this node lead", "limits", text)
	} else if text != s.reported {
		k.logger.Info("retention limits in force", "limits", text)
	}
	s.reported, s.reportedAt = text, time.Now()
	if limits.Waiting != nil {
		k.logger.Warn("lower retention limits are waiting, as they would remove existing history; correct the settings, or confirm them with spoor retention apply",
			"waiting", Describe(*limits.Waiting))
	}
	if shortest := k.options.limits().PayloadMaxAge; first && shortest < time.Hour && shortest%time.Minute == 0 {
		k.logger.Warn("a retention age is set in minutes; for months, write it like 6mo", "age", age.Words(shortest))
	}
}

// A Setting is one limit, in words.
type Setting struct{ Name, Value string }

// Settings returns each of the limits under the name of its setting.
func Settings(l record.Limits) []Setting {
	ageText := func(limit time.Duration) string {
		if limit == 0 {
			return "none"
		}
		return age.Words(limit)
	}
	sizeText := func(limit int64, without string) string {
		if limit == 0 {
			return without
		}
		return humanize.IBytes(uint64(limit))
	}
	strict := "off"
	if l.Strict {
		strict = "on"
	}
	return []Setting{
		{"max-age", ageText(l.MaxAge)}, {"payload-max-age", ageText(l.PayloadMaxAge)},
		{"max-size", sizeText(l.MaxSize, "half of the available space")}, {"payload-max-size", sizeText(l.PayloadMaxSize, "none")},
		{"strict-retention", strict},
	}
}

// Describe puts the Settings on one line.
func Describe(l record.Limits) string {
	var parts []string
	for _, s := range Settings(l) {
		parts = append(parts, s.Name+" "+s.Value)
	}
	return strings.Join(parts, ", ")
}

// history is what lower limits could remove.
type history struct {
	// recordAge is the age of the oldest record of a client's doing, and payloadAge that of the oldest after the payloads' horizon.
	recordAge, payloadAge time.Duration
	// payloadSize is that of the files that still have all their payloads.
	payloadSize int64
	// shortened says that retention has been at work.
	shortened bool
	disk      reading
	timeline  uint32
}

func surveyHistory(log *wal.Reader, clock record.ClockReading) (h history, err error) {
	kept := log.Kept()
	h.shortened, h.timeline = kept.Payloads > 0, log.Timeline()
	dir := datadir.OfLog(log.Dir())
	if h.disk.Disk, err = dir.Disk(); err != nil {
		return h, err
	}
	if h.disk.used, err = dir.Used(); err != nil {
		return h, err
	}
	extents, err := log.Extents()
	if err != nil {
		return h, err
	}
	_, h.payloadSize = wholeExtents(extents, kept)
	if h.recordAge, err = ageAfter(log, clock, kept.Base); err != nil {
		return h, err
	}
	h.payloadAge, err = ageAfter(log, clock, kept.Payloads)
	return h, err
}

// maxSetupRecords bounds the search for a client's first record.
const maxSetupRecords = 10_000

var errFound = errors.New("found the record")

// ageAfter returns the age of the first record of a client's after a horizon, or 0. The broker's own
// records can be of any age, as can those of the commands that set up a directory before its first start.
func ageAfter(log *wal.Reader, clock record.ClockReading, horizon uint64) (oldest time.Duration, _ error) {
	var decoder record.Decoder
	err := log.Scan(context.Background(), horizon+1, func(stored wal.Record) error {
		r, err := decoder.Decode(stored.Body)
		switch r.(type) {
		case *record.ConnectionOpen, *record.Publish, *record.Deliver, *record.Ack:
		default:
			if err != nil || stored.Number < horizon+maxSetupRecords {
				return err
			}
		}
		oldest = clock.Age(record.Time(stored.Time))
		return errFound
	})
	if errors.Is(err, errFound) {
		err = nil
	}
	return oldest, err
}
