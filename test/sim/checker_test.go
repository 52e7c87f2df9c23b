package sim

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
)

// A violation is a failure of one of the seven invariants in the package comment.
type violation struct {
	invariant int
	text      string
}

func (v violation) Error() string { return fmt.Sprintf("invariant %d: %s", v.invariant, v.text) }

func violate(invariant int, format string, args ...any) {
	panic(violation{invariant, fmt.Sprintf(format, args...)})
}

// The checker knows what the clients sent and saw. It reads the log as recovery has left it, and accepts a record only if
// the clients' actions explain it.
type checker struct {
	model
	clockChecker
	operators

	clients   map[string]*connection
	publishes []*publish
	// audited counts the publishes at the last audit. The deliveries and transactions are those since then.
	audited      int
	deliveries   []*delivery
	transactions []*transaction
	// seen is the latest record that a reply has depended on.
	seen record.Number

	// digests has the live state's digest after each step, up to record live.
	digests map[record.Number]string
	live    record.Number
	// misrecovered is what was wrong with a recovery since the last audit.
	misrecovered string
}

func newChecker(totals map[string]int) *checker {
	return &checker{
		model: newModel(totals), clockChecker: clockChecker{moments: map[stamp]moment{}}, clients: map[string]*connection{}, digests: map[record.Number]string{},
		operators: operators{actions: map[string]*action{}},
	}
}

func (j *checker) published(correlationID string) *publish {
	id, _ := strconv.Atoi(correlationID)
	if id < 1 || id > len(j.publishes) {
		violate(1, "no client has published a message %q", correlationID)
	}
	return j.publishes[id-1]
}

func (j *checker) sawState(state *index.State) {
	j.sawStep(0, state)
	if j.live = state.Record(); j.digests[j.live] == "" {
		j.digests[j.live] = state.Digest()
	}
}

// recovered takes the state at a crash, as the broker reports it. The broker's first steps run before the simulation can
// observe it, so their digests are not known.
func (j *checker) recovered(last record.Number, digest string) {
	if live, known := j.digests[last]; known && live != digest {
		j.misrecovered = fmt.Sprintf("the digest at record %d was %s, and is %s after recovery", last, live, digest)
	} else if known {
		j.totals["recovered digests compared"]++
	}
	if needed := max(j.seen, j.record); last < needed {
		j.misrecovered = fmt.Sprintf("the log ends at record %d, but a client has seen record %d", last, needed)
	}
	if last < j.live {
		j.totals["crashes that lost records"]++
	}
	maps.DeleteFunc(j.digests, func(n record.Number, _ string) bool { return n > last })
	maps.DeleteFunc(j.moments, func(at stamp, _ moment) bool { return at.record > last })
	j.live = last
}

// checkClients requires the log to contain everything that clients have been told.
func (j *checker) checkClients() {
	for _, p := range j.publishes[j.audited:] {
		if p.confirmed && (!p.logged || p.refused) {
			violate(1, "%v was confirmed, but is not in the log or was refused", p)
		}
	}
	for _, tx := range j.transactions {
		tx.check()
	}
	for _, d := range j.deliveries {
		if d.answered && !d.outcomeLogged {
			violate(5, "the ack of %v is undone, though a later reply had come", d)
		}
		if !d.logged {
			violate(2, "the log does not know of the delivery of %v", d)
		}
	}
	j.checkActions()
	if j.misrecovered != "" {
		violate(2, "%s", j.misrecovered)
	}
	j.audited, j.deliveries, j.transactions = len(j.publishes), nil, nil
}

func (tx *transaction) check() {
	var kept, lost []fmt.Stringer
	sort := func(part fmt.Stringer, inLog bool) {
		if inLog {
			kept = append(kept, part)
		} else {
			lost = append(lost, part)
		}
	}
	for _, p := range tx.publishes {
		sort(p, p.logged && !p.rolledBack && !p.refused)
	}
	for _, d := range tx.settlements {
		sort(d, d.outcomeLogged)
	}
	switch {
	case len(lost) == 0:
	case len(kept) > 0 && tx.channel.closed:
		violate(4, "a failed transaction on %v has kept %v", tx.channel, kept)
	case len(kept) > 0:
		violate(4, "a crash has split a transaction on %v: it kept %v and lost %v", tx.channel, kept, lost)
	case tx.committed && len(tx.publishes) > 0:
		violate(1, "a committed transaction on %v has lost %v", tx.channel, lost)
	case tx.committed:
		violate(5, "a committed transaction on %v has lost its settlements of %v", tx.channel, lost)
	}
}

// checkState requires the broker's queues to be the model's, entry by entry.
func (j *checker) checkState(state *index.State) {
	if state.Record() != j.record {
		violate(2, "the state is at record %d, and the log ends at %d", state.Record(), j.record)
	}
	if j.moving != nil {
		violate(4, "a replay has taken %v out of its queue, and made no copy", j.moving)
	}
	got, want := map[string][]record.Number{}, map[string][]record.Number{}
	add := func(to map[string][]record.Number, queue record.Number, s status, message record.Number) {
		list := fmt.Sprintf("%s in %d", s, queue)
		// Only Ready entries have an order.
		if to[list] = append(to[list], message); s != ready {
			slices.Sort(to[list])
		}
	}
	overlaid := func(message record.Number) status { return status(fmt.Sprint("overlays of ", message)) }
	for _, q := range state.Queues() {
		if want := j.queues[q.Number]; q.Paused != want.paused {
			violate(2, "%s is paused by record %d, and should be by %d", want.name, q.Paused, want.paused)
		}
		for s, entries := range map[status]func(func(index.Entry) bool){
			ready: q.Ready(0), unacked: state.UnackedFrom(q), waiting: q.Waiting(), pendingDeadLetter: q.PendingDeadLetters(&index.Entry{}), damagedEntry: q.Damaged(0),
			parkedEntry: q.Parked(0),
		} {
			// A stream's unacked entries also stay in the stream, where the model has them.
			if s == unacked && j.queues[q.Number].stream {
				continue
			}
			for e := range entries {
				if add(got, q.Number, s, e.Message); e.Overlay != 0 && !e.Stream {
					add(got, q.Number, overlaid(e.Message), e.Overlay)
				}
			}
		}
	}
	for _, q := range j.queues {
		for _, e := range q.entries {
			if add(want, q.number, e.status, e.number); e.overlay != 0 && !q.stream {
				add(want, q.number, overlaid(e.number), e.overlay)
			}
		}
	}
	for n, x := range j.exchanges {
		for e := range state.Exchange(n).Delayed() {
			add(got, n, waiting, e.Message)
		}
		for e := range state.Exchange(n).Damaged(0) {
			add(got, n, damagedEntry, e.Message)
		}
		for message := range x.parked {
			add(want, n, damagedEntry, message)
		}
		for message := range x.delayed {
			add(want, n, waiting, message)
		}
	}
	for n, job := range j.jobs {
		for e := range state.Job(n).Pending() {
			add(got, n, ready, e.Message)
		}
		for _, message := range job.pending {
			add(want, n, ready, message)
		}
	}
	if !maps.EqualFunc(got, want, slices.Equal) {
		violate(1, "the broker holds\n%v\nand should hold\n%v", got, want)
	}
}

// checkEmpty requires that a client that consumes everything has received everything.
func (j *checker) checkEmpty() {
	for _, n := range slices.Sorted(maps.Keys(j.queues)) {
		q := j.queues[n]
		for _, e := range q.entries {
			if keptForItsTarget := e.status == pendingDeadLetter && q.deadLetterKey != "" && j.named[q.deadLetterKey] == nil; (!q.stream || e.status == damagedEntry) && !keptForItsTarget {
				violate(1, "%v stays %s in %s, and no consumer can get it", e.message, e.status, q.name)
			}
		}
	}
	for _, x := range j.exchanges {
		if len(x.delayed)+len(x.parked) > 0 {
			violate(1, "exchange %s never releases %d messages", x.name, len(x.delayed)+len(x.parked))
		}
	}
}
