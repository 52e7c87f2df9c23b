package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/archive"
	"github.com/spoormq/spoor/wal/format"
)

// Reconciled lists what a restore or a salvage had to change so that a broker can run on the result.
type Reconciled struct {
	// Discarded has the queued messages whose payloads are gone.
	Discarded []recovery.Queued `json:"discarded,omitempty"`
	// Notes describes any other changes, in sentences.
	Notes []string `json:"notes,omitempty"`
}

func (s *Reconciled) notef(format string, args ...any) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, args...))
}

// A reconciler appends records to a log that no broker has opened yet. After an error it does nothing.
type reconciler struct {
	Reconciled
	ctx    context.Context
	log    *wal.Writer
	state  *index.State
	reason record.Reason
	by     record.Actor
	now    record.Time
	err    error
}

// reconcile prepares a staged data directory for a broker. It carries out erasures, removes entries and definitions whose
// payloads are gone, logs the record that last returns, and marks a clean stop.
func reconcile(ctx context.Context, dataDir string, erased []uint64, reason record.Reason, o *Options, last func(gap record.Number) record.Record) (_ Reconciled, err error) {
	found, err := recovery.Open(ctx, datadir.Dir(dataDir), recovery.Options{Log: wal.Options{Intercept: o.Disk}, Progress: o.meter("indexing", "records")})
	if err != nil {
		return Reconciled{}, err
	}
	defer func() { err = errors.Join(err, found.State.Close(), found.Log.Close()) }()
	running, stop := context.WithCancel(context.Background())
	stopped := make(chan error, 1)
	go func() { stopped <- found.Log.Run(running, nil) }()

	s := &reconciler{ctx: ctx, log: found.Log, state: found.State, reason: reason, by: o.actor()}
	s.fail(s.log.WithMaintenance(ctx, func(mt *archive.Maintenance) error { return mt.Erase(ctx, erased) }))
	s.fail(index.Guard(func() {
		s.fixDefinitions()
		s.discardGone()
		s.endBrokenReplays()
	}))
	s.emit(last(s.state.Gap()))
	stop()
	if s.fail(<-stopped); s.err != nil {
		return Reconciled{}, s.err
	}
	return s.Reconciled, s.log.MarkCleanStop()
}

func (s *reconciler) fail(err error) { s.err = cmp.Or(s.err, err) }

func (s *reconciler) emit(r record.Record) {
	if s.fail(s.log.WaitForRoom(s.ctx)); s.err != nil {
		return
	}
	records := []record.Record{r}
	if s.now == 0 {
		// All records get the same time, which is determined as at a broker's start.
		clock, next := s.state.ClockPeriods().Resume(s.state.Time(), time.Now())
		if s.now = clock.Now; next != nil && s.state.Format() >= record.Format2 {
			records = []record.Record{s.state.NextClock(*next), r}
		}
	}
	for _, r := range records {
		n := s.state.Record() + 1
		if s.fail(s.state.Apply(n, s.now, r)); s.err != nil {
			return
		}
		var batch wal.Batch
		batch.Add(uint64(n), int64(s.now), record.Encode(r), nil)
		batch.EndCommand()
		s.log.Append(&batch)
	}
}

func (s *reconciler) payloadGone(n record.Number) bool {
	if s.fail(s.ctx.Err()); n == 0 || s.err != nil {
		return false
	}
	_, err := s.log.Reader().Payload(uint64(n))
	// A damaged payload may yet be repaired.
	if !errors.Is(err, wal.ErrGone) && !errors.As(err, new(*format.ChunkError)) {
		s.fail(err)
	}
	return errors.Is(err, wal.ErrGone)
}

func (s *reconciler) discardGone() {
	var messages, overlays record.Items
	for owner, e := range entries(s.state) {
		if s.payloadGone(e.Message) {
			messages = append(messages, e.Item(owner))
		} else if s.payloadGone(e.Overlay) {
			overlays = append(overlays, e.Item(owner))
			s.notef("message %d has lost its x-death headers", e.Message)
		}
	}
	s.discard(messages)
	for some := range slices.Chunk(overlays, record.MaxItems) {
		s.emit(&record.Discard{Reason: s.reason, Overlays: true, Items: some})
	}
}

func (s *reconciler) discard(items record.Items) {
	for _, it := range items {
		if !it.Stream || it.Channel == 0 {
			s.Discarded = append(s.Discarded, recovery.QueuedIn(s.state, it.Queue, it.Message))
		}
	}
	for some := range slices.Chunk(items, record.MaxItems) {
		s.emit(&record.Discard{Reason: s.reason, Items: some})
	}
}

// endBrokenReplays ends the replays that list a lost record. A replay can skip an erased message, so that is no reason.
func (s *reconciler) endBrokenReplays() {
	for _, job := range s.state.Jobs() {
		for e := range job.Pending() {
			if r, err := s.log.Reader().Record(uint64(e.Message)); err == nil && !r.HasPayload {
				s.notef("replay %q has been ended, with %d messages left", job.Started.Name, job.Remaining())
				s.emit(&record.ReplayEnd{End: record.End{Of: job.Number, Reason: record.Failed, By: s.by}, Left: job.Remaining(), Text: "some of its messages are lost"})
				break
			}
		}
	}
}

// entries returns every copy of a message in a state, with its queue or exchange.
func entries(state *index.State) iter.Seq2[record.Number, index.Entry] {
	return func(yield func(record.Number, index.Entry) bool) {
		for _, d := range state.Definitions() {
			var parts []iter.Seq[index.Entry]
			if q := state.Queue(d.Number); q != nil {
				parts = append(parts, state.UnackedFrom(q), q.Ready(0), q.Waiting(), q.Parked(0), q.Damaged(0), q.PendingDeadLetters(&index.Entry{}))
			} else if x := state.Exchange(d.Number); x != nil {
				parts = append(parts, x.Delayed(), x.Damaged(0))
			}
			for _, part := range parts {
				for e := range part {
					if !yield(d.Number, e) {
						return
					}
				}
			}
		}
	}
}

// appendErased adds the records that r lists for erasure, if it is such a list.
func appendErased(numbers []uint64, r record.Record) []uint64 {
	if list, ok := r.(*record.EraseSelect); ok {
		for _, n := range list.Records {
			numbers = append(numbers, uint64(n))
		}
	}
	return numbers
}

func sortedSet(numbers []uint64) []uint64 {
	slices.Sort(numbers)
	return slices.Compact(numbers)
}
