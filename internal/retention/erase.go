package retention

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/reference"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/archive"
	"github.com/spoormq/spoor/wal/logdir"
)

// maxListed limits the length of each list in an Erasure or a Salvage.
const maxListed = 1000

// EraseRequest asks for the payloads of messages to be destroyed.
type EraseRequest struct {
	Messages []uint64
	// VHost, if set, is where the messages were searched for, and ByExpression says that a --where expression was used. The
	// expressions of past searches in VHost are erased too: with ByExpression, even if no message matched.
	VHost        string
	ByExpression bool
	// Selection is logged permanently, so it should not contain what is being erased.
	Selection string
	By        record.Actor
	// Execute carries the request out. Without it, only the plan is made.
	Execute bool
}

// Erasure says what an erasure destroys.
type Erasure struct {
	// Selected counts the messages that were asked for, and Copies those that replays have made of them.
	Selected uint64 `json:"selected"`
	Copies   uint64 `json:"copies"`
	Executed bool   `json:"executed"`
	// Erased counts the selected messages and copies whose payloads are erased, and Overlays their dead-letter overlays.
	Erased   uint64 `json:"erased"`
	Overlays uint64 `json:"overlays"`
	// Searches counts the logged expressions that are erased, since they may quote the messages. SearchesLeft counts those logged in
	// format 1, which only retention removes.
	Searches     uint64 `json:"searches,omitempty"`
	SearchesLeft uint64 `json:"searches_left,omitempty"`
	// Edits counts the edits of past replays that are erased, for the same reason. EditsInUse counts those of the messages that a
	// running replay still needs.
	Edits      uint64 `json:"edits,omitempty"`
	EditsInUse uint64 `json:"edits_in_use,omitempty"`
	// Queued counts the messages that are not erased because they are still in a queue, a stream, a delaying exchange or a replay.
	// QueuedMessages has the first 1,000.
	Queued         uint64   `json:"queued"`
	QueuedMessages []uint64 `json:"queued_messages,omitempty"`
	// NotKept counts the messages that retention has already removed.
	NotKept uint64 `json:"not_kept,omitempty"`
	// TornFiles counts the torn tails that were removed, since they may contain any payload.
	TornFiles int `json:"torn_files,omitempty"`
	// Pending names the nodes of a cluster that have not yet reported the erasure as done.
	Pending []string `json:"pending,omitempty"`
	// Unread counts the messages for which the --where expression could not be evaluated.
	Unread replay.Unread `json:"unread,omitzero"`
	// An erasure cannot reach these copies. BackedUp counts the erased messages that are no newer than the latest backup, and
	// SentAway those that a replay has sent to another broker.
	BackedUp uint64 `json:"backed_up,omitempty"`
	SentAway uint64 `json:"sent_away,omitempty"`
}

// Unfinished returns an error if an executed erasure has left something unerased.
func (e *Erasure) Unfinished() (err error) {
	if !e.Executed {
		return nil
	}
	if e.Queued > 0 {
		err = fmt.Errorf("%s still queued and not erased; consume or purge what is queued, and erase again", english.Plural(int(e.Queued), "message", ""))
	}
	if e.EditsInUse > 0 {
		err = errors.Join(err, errors.New("a running replay still needs its edit of these messages; wait for it or cancel it, and erase again"))
	}
	if e.Unread.Count > 0 {
		err = errors.Join(err, fmt.Errorf(`%s; they may match, and are not erased
Look at one with: spoor show %[2]d
Erase it with: spoor erase --since %[2]d --until %[2]d --execute
Or rule them out, by --queue or by a test that comes first, as in: text contains "field" && body?.field == 1`, e.Unread, e.Unread.Messages[0]))
	}
	if len(e.Pending) > 0 {
		err = errors.Join(err, fmt.Errorf("not yet erased on %s; a node erases by itself once it has caught up, and running this again tells whether it has",
			strings.Join(e.Pending, ", ")))
	}
	return err
}

// Erase destroys payloads in every file of the data directory, and keeps their
// records. Once the erasure is in the log it is finished, even if ctx ends or the broker crashes.
// A legal hold puts off what is left of it.
func (m *Manager) Erase(ctx context.Context, request EraseRequest) (Erasure, error) {
	if len(request.Selection) > maxText {
		return Erasure{}, fmt.Errorf("the reason for an erasure may have up to %d bytes", maxText)
	}
	s := newErasureSearch(&request)
	if end := m.log.End().Record; !s.chosen.IsEmpty() && (s.chosen.Minimum() == 0 || s.chosen.Maximum() > end) {
		return Erasure{}, fmt.Errorf("a message to erase is %w, which has records 1 to %d", wal.ErrNotFound, end)
	}
	// The long part of the search runs without the lock, and so delays no other job.
	if err := s.catchUp(ctx, m.log); err != nil && !errors.Is(err, wal.ErrNotKept) {
		return Erasure{}, err
	}
	m.work.Lock()
	defer m.work.Unlock()
	if err := refuseIfHeld(m.Holds()); err != nil {
		return Erasure{}, err
	}
	var report Erasure
	var begun bool
	work := m.changeFiles
	if request.Execute {
		work = m.removeFromFiles
	}
	err := work(ctx, func(mt *archive.Maintenance) error {
		// Read the state before the rest of the log: a message that the state no longer refers to can gain no more copies.
		refs, err := m.currentReferences(ctx)
		if err != nil {
			return err
		}
		defer refs.Close()
		if err := s.catchUp(ctx, m.log); err != nil {
			return err
		}
		var lists erasureLists
		if report, lists, err = s.result(m.log, refs); err != nil || !request.Execute {
			return err
		}
		// Even with no message to erase, the erasure is logged if there is a torn tail, which may contain a message that the log
		// does not, or if another node may have leftovers.
		torn, _ := os.ReadDir(m.dir.Torn())
		if len(lists.messages)+len(lists.searches)+len(torn) > 0 || m.inCluster() && m.log.Kept().Payloads > 0 {
			m.erasuresDone = false
			if err := m.logErasure(ctx, &request, lists); err != nil {
				return err
			}
		}
		report.TornFiles, err = m.finishErasures(ctx, mt)
		begun = true
		return err
	})
	if begun {
		var torn int
		torn, err = m.completeErasures(ctx, err)
		report.TornFiles += torn
	}
	if report.Executed = begun && err == nil; begun && errors.Is(err, ErrHeld) {
		err = fmt.Errorf("the erasure has stopped halfway, and continues once all holds are released: %w", err)
	}
	return report, err
}

// completeErasures continues after finishErasures has returned err. An erasure may rewrite the whole log while publishers fill the
// disk, so it takes turns with retention.
func (m *Manager) completeErasures(ctx context.Context, err error) (tornFiles int, _ error) {
	for {
		if err == nil {
			err = m.removeLeftovers(ctx)
		}
		if !errors.Is(err, errYielded) {
			return tornFiles, err
		}
		if err = m.updateLimits(ctx); err == nil {
			err = m.retainNow(ctx)
		}
		if err == nil {
			err = m.removeFromFiles(ctx, func(mt *archive.Maintenance) error {
				torn, err := m.finishErasures(ctx, mt)
				tornFiles += torn
				return err
			})
		}
	}
}

// logErasure logs the whole list as one command.
func (m *Manager) logErasure(ctx context.Context, request *EraseRequest, lists erasureLists) error {
	return m.stepUnlessHeld(ctx, func(b *broker.Broker) {
		start := b.Note(&record.EraseStart{Selection: request.Selection, By: request.By})
		for some := range slices.Chunk(lists.messages, record.MaxItems) {
			b.Note(&record.EraseSelect{Erasure: start, Records: some})
		}
		for some := range slices.Chunk(lists.overlays, record.MaxItems) {
			b.Note(&record.EraseSelect{Erasure: start, Overlays: true, Records: some})
		}
		for some := range slices.Chunk(lists.searches, record.MaxItems) {
			b.Note(&record.EraseSelect{Erasure: start, Searches: true, Records: some})
		}
	})
}

func (m *Manager) resumeErasures(ctx context.Context) error {
	m.erasuresDone = m.erasuresDone || len(definitionsOf[*record.EraseStart](m)) == 0
	if m.erasuresDone || len(m.Holds()) > 0 {
		return nil
	}
	err := m.removeFromFiles(ctx, func(mt *archive.Maintenance) error {
		_, err := m.finishErasures(ctx, mt)
		return err
	})
	return ignore(err, errYielded, ErrHeld)
}

// finishErasures carries out the erasures that have an EraseStart record and no EraseEnd.
func (m *Manager) finishErasures(ctx context.Context, mt *archive.Maintenance) (tornFiles int, _ error) {
	mt.Yield = m.yieldToSize(false)
	for _, start := range definitionsOf[*record.EraseStart](m) {
		numbers, err := m.erasureList(ctx, start.Number)
		if err == nil {
			err = mt.Erase(ctx, numbers)
		}
		if err != nil {
			return 0, err
		}
		removed, err := mt.RemoveTornTails(m.dir.Torn())
		if tornFiles += removed; err == nil {
			// Other nodes erase once they see this record, so it must not follow a hold.
			end := &record.EraseEnd{End: record.End{Of: start.Number, Reason: record.Finished}, Payloads: uint64(len(numbers))}
			err = m.stepUnlessHeld(ctx, func(b *broker.Broker) { b.Note(end) })
		}
		if err != nil {
			return 0, err
		}
		m.markErased(start.Number)
	}
	m.erasuresDone = true
	return tornFiles, nil
}

func (m *Manager) erasureList(ctx context.Context, start record.Number) (numbers []uint64, _ error) {
	if err := m.engine.Read(ctx, func(*broker.Broker) {}); err != nil {
		return nil, err
	}
	err := scan(ctx, m.log, uint64(start)+1, func(_ wal.Record, r record.Record) error {
		listed, ok := r.(*record.EraseSelect)
		if !ok {
			return logdir.ErrStop
		}
		for _, n := range listed.Records {
			numbers = append(numbers, uint64(n))
		}
		return nil
	})
	return numbers, err
}

// PlanErasure is [Manager.Erase] without Execute for a stopped broker, given its final state.
func PlanErasure(ctx context.Context, log *wal.Reader, state *index.State, request EraseRequest) (Erasure, error) {
	if err := refuseIfHeld(HoldsIn(state)); err != nil {
		return Erasure{}, err
	}
	s, refs := newErasureSearch(&request), references{reference.NewSet(), uint64(state.Record())}
	defer refs.Close()
	if err := s.catchUp(ctx, log); err != nil {
		return Erasure{}, err
	}
	if err := refs.Add(state); err != nil {
		return Erasure{}, err
	}
	report, _, err := s.result(log, refs)
	return report, err
}

// Leftovers are payloads behind the horizon that are still on disk: between the messages of a backlog, or in a file that is kept for
// a pin. They differ from node to node, and an erasure cannot list those that the leader's log no longer has. So each erasure ends
// by removing all leftovers, on every node.

// removeLeftovers may fail with errYielded or ErrHeld.
func (m *Manager) removeLeftovers(ctx context.Context) error {
	kept := m.log.Kept()
	if kept.Payloads == 0 {
		return nil
	}
	if s := &m.retention.sweeps; !s.exact {
		s.exactWithin(0)
		if err := m.truncate(ctx, kept, "", true); err != nil {
			return err
		}
	}
	return m.log.RemovePinned()
}

// removePendingLeftovers removes them after a cluster's erasure, once this node has truncated its log as far as the leader.
func (m *Manager) removePendingLeftovers(ctx context.Context) error {
	d := &m.leaderActions
	if !d.leftovers || d.truncation != nil || len(m.Holds()) > 0 {
		return nil
	}
	err := m.removeLeftovers(ctx)
	d.leftovers = err != nil
	return ignore(err, errYielded, ErrHeld)
}
