package retention

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/dustin/go-humanize/english"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
)

// maxListed bounds the list in an Erasure.
const maxListed = 1000

// EraseRequest asks for the payloads of messages to be destroyed.
type EraseRequest struct {
	Messages []uint64
	// VHost, if set, is where the messages were looked for, and ByExpression says that payloads were searched for them.
	// The expressions of past searches there are destroyed too: with ByExpression, even if there is no message.
	VHost        string
	ByExpression bool
	// Selection goes into the log for good, so it should not hold what is being erased.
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
	// Erased counts those of both kinds whose payloads are destroyed, and
	// Overlays the dead-letter overlays that go with them.
	Erased   uint64 `json:"erased"`
	Overlays uint64 `json:"overlays"`
	// Searches counts the logged expressions that are destroyed, since they may quote the messages.
	// SearchesLeft counts those that format 1 logged, which only retention removes.
	Searches     uint64 `json:"searches,omitempty"`
	SearchesLeft uint64 `json:"searches_left,omitempty"`
	// Queued counts those that are left alone because they are still in a queue,
	// a stream, a delaying exchange or a replay. QueuedMessages has the first 1,000.
	Queued         uint64   `json:"queued"`
	QueuedMessages []uint64 `json:"queued_messages,omitempty"`
	// NotKept counts those that retention has removed already.
	NotKept uint64 `json:"not_kept,omitempty"`
	// TornFiles counts the torn tails that were removed, since they may hold any payload.
	TornFiles int `json:"torn_files,omitempty"`
	// Pending names the nodes of a cluster that have not yet said that they have done the same.
	Pending []string `json:"pending,omitempty"`
	// Unread counts the messages that the search for those to erase could not judge.
	Unread replay.Unread `json:"unread,omitzero"`
	// An erasure does not reach these. BackedUp counts the erased messages that are no newer than the
	// latest backup, and SentAway those that a replay has sent to another broker.
	BackedUp uint64 `json:"backed_up,omitempty"`
	SentAway uint64 `json:"sent_away,omitempty"`
}

// Unfinished says what an erasure that was carried out has left undone, if anything.
func (e *Erasure) Unfinished() (err error) {
	if !e.Executed {
		return nil
	}
	if e.Queued > 0 {
		err = fmt.Errorf("%s still queued and not erased; consume or purge what is queued, and erase again", english.Plural(int(e.Queued), "message", ""))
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
func (k *Keeper) Erase(ctx context.Context, request EraseRequest) (Erasure, error) {
	if len(request.Selection) > maxText {
		return Erasure{}, fmt.Errorf("the reason for an erasure may have up to %d bytes", maxText)
	}
	s := newSearch(&request)
	if end := k.log.End().Record; !s.chosen.IsEmpty() && (s.chosen.Minimum() == 0 || s.chosen.Maximum() > end) {
		return Erasure{}, fmt.Errorf("a message to erase is %w, which has records 1 to %d", wal.ErrNotFound, end)
	}
	// The long part of the search holds nothing up.
	if err := s.catchUp(ctx, k.log); err != nil && !errors.Is(err, wal.ErrNotKept) {
		return Erasure{}, err
	}
	k.work.Lock()
	defer k.work.Unlock()
	if err := refuseIfHeld(k.Holds()); err != nil {
		return Erasure{}, err
	}
	var report Erasure
	var begun bool
	work := k.upkeep
	if request.Execute {
		work = k.remove
	}
	err := work(ctx, func(u *wal.Upkeep) error {
		// The state comes first: whatever it has let go of can gain no more copies.
		needs, err := k.needsNow(ctx)
		if err != nil {
			return err
		}
		defer needs.Close()
		if err := s.catchUp(ctx, k.log); err != nil {
			return err
		}
		var lists erasureLists
		if report, lists, err = s.result(k.log, needs, k.dir.BackedUp()); err != nil || !request.Execute {
			return err
		}
		// A torn tail may hold a message that the log does not, and its removal is logged too.
		// So may another node's leftovers.
		torn, _ := os.ReadDir(k.dir.Torn())
		if len(lists.messages)+len(lists.searches)+len(torn) > 0 || k.options.FetchSnapshot != nil && k.log.Kept().Payloads > 0 {
			k.erasuresDone = false
			if err := k.logErasure(ctx, &request, lists); err != nil {
				return err
			}
		}
		report.TornFiles, err = k.finishErasures(ctx, u)
		begun = true
		return err
	})
	if begun {
		var torn int
		torn, err = k.completeErasures(ctx, err)
		report.TornFiles += torn
	}
	if report.Executed = begun && err == nil; begun && errors.Is(err, ErrHeld) {
		err = fmt.Errorf("the erasure has stopped halfway, and goes on once no hold is left: %w", err)
	}
	return report, err
}

// completeErasures goes on from the outcome of finishErasures. They may rewrite all of
// the log while publishers go on, so they take turns with retention.
func (k *Keeper) completeErasures(ctx context.Context, err error) (tornFiles int, _ error) {
	for {
		if err == nil {
			err = k.removeLeftovers(ctx)
		}
		if !errors.Is(err, errGaveWay) {
			return tornFiles, err
		}
		if err = k.updateLimits(ctx); err == nil {
			err = k.retainNow(ctx)
		}
		if err == nil {
			err = k.remove(ctx, func(u *wal.Upkeep) error {
				torn, err := k.finishErasures(ctx, u)
				tornFiles += torn
				return err
			})
		}
	}
}

// search finds the payloads that hold the chosen messages' contents.
type search struct {
	chosen *roaring64.Bitmap
	// found has the chosen messages that the log holds, and their copies.
	found *roaring64.Bitmap
	// sent has those of them that a replay has sent to another broker.
	sent roaring64.Bitmap
	// overlays has the message of each of their dead letters.
	overlays map[record.Number]record.Number
	// searches is nil if there is nothing to look for.
	searches *pastSearches
	// The records before next have been seen.
	next    uint64
	decoder record.Decoder
}

func newSearch(request *EraseRequest) *search {
	s := &search{chosen: roaring64.BitmapOf(request.Messages...), found: roaring64.New(), overlays: map[record.Number]record.Number{}, next: 1}
	if len(request.Messages) > 0 || request.ByExpression {
		s.searches = newPastSearches(request.VHost)
	}
	return s
}

func (s *search) catchUp(ctx context.Context, log *wal.Reader) error {
	if s.searches == nil {
		return nil
	}
	if base := log.Kept().Base; s.next <= base {
		if err := log.ScanEarlier(ctx, s.visit); err != nil {
			return err
		}
		s.next = max(s.next, base+1)
	}
	return log.Scan(ctx, s.next, s.visit)
}

func (s *search) visit(stored wal.Record) error {
	if stored.Number < s.next {
		return nil
	}
	s.next = stored.Number + 1
	chosen := s.chosen.Contains(stored.Number)
	r, err := s.decoder.Decode(stored.Body)
	if err != nil {
		return fmt.Errorf("record %d: %w", stored.Number, err)
	}
	if p, ok := r.(*record.Publish); ok {
		if chosen || s.chosen.Contains(uint64(p.CopyOf)) || s.found.Contains(uint64(p.CopyOf)) {
			s.found.Add(stored.Number)
			s.searches.reachCopies(p.Job)
		}
		return nil
	}
	if chosen {
		return fmt.Errorf("record %d is not a publish, so it is no message to erase", stored.Number)
	}
	s.searches.visit(record.Number(stored.Number), r)
	if d, ok := r.(*record.DeadLetter); ok && stored.HasPayload && s.found.Contains(uint64(d.Message)) {
		s.overlays[record.Number(stored.Number)] = d.Message
	}
	if pass, ok := r.(*record.ReplayPass); ok && pass.Skipped == 0 {
		for _, it := range pass.Items {
			if s.found.Contains(uint64(it.Message)) {
				s.sent.Add(uint64(it.Message))
			}
		}
	}
	return nil
}

// erasureLists have the records whose payloads an erasure destroys.
type erasureLists struct{ messages, overlays, searches []record.Number }

func (s *search) result(log *wal.Reader, needs needs, backedUp uint64) (report Erasure, _ erasureLists, err error) {
	var messages, overlays, searches []record.Number
	if s.searches != nil {
		searches, err = s.searches.list(log)
		report.Searches, report.SearchesLeft = uint64(len(searches)), s.searches.left()
	}
	queued := func(n uint64) bool { return n > needs.record || needs.Payloads.Contains(n) }
	for all := s.found.Iterator(); all.HasNext(); {
		if n := all.Next(); !queued(n) {
			if messages = append(messages, record.Number(n)); n <= backedUp {
				report.BackedUp++
			}
			if s.sent.Contains(n) {
				report.SentAway++
			}
		} else if report.Queued++; report.Queued <= maxListed {
			report.QueuedMessages = append(report.QueuedMessages, n)
		}
	}
	for overlay, message := range s.overlays {
		if !queued(uint64(message)) {
			overlays = append(overlays, overlay)
		}
	}
	slices.Sort(overlays)
	held := s.found.AndCardinality(s.chosen)
	report.Selected, report.Copies = s.chosen.GetCardinality(), s.found.GetCardinality()-held
	report.Erased, report.Overlays, report.NotKept = uint64(len(messages)), uint64(len(overlays)), report.Selected-held
	return report, erasureLists{messages, overlays, searches}, errors.Join(err, needs.Err())
}

// logErasure logs the whole list as one command.
func (k *Keeper) logErasure(ctx context.Context, request *EraseRequest, lists erasureLists) error {
	return k.unlessHeld(ctx, func(b *broker.Broker) {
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

func (k *Keeper) resumeErasures(ctx context.Context) error {
	if k.erasuresDone {
		return nil
	}
	if k.erasuresDone = len(inForce[*record.EraseStart](k)) == 0; k.erasuresDone {
		return nil
	}
	if len(k.Holds()) > 0 {
		return nil
	}
	err := k.remove(ctx, func(u *wal.Upkeep) error {
		_, err := k.finishErasures(ctx, u)
		return err
	})
	if errors.Is(err, errGaveWay) {
		return nil
	}
	return ignoreHeld(err)
}

// finishErasures carries out those that the log has begun and not ended.
func (k *Keeper) finishErasures(ctx context.Context, u *wal.Upkeep) (tornFiles int, _ error) {
	u.Yield = k.yieldToSize(false)
	for _, start := range inForce[*record.EraseStart](k) {
		numbers, err := k.erasureList(ctx, start.Number)
		if err == nil {
			err = u.Erase(ctx, numbers)
		}
		if err != nil {
			return 0, err
		}
		removed, err := u.RemoveTornTails(k.dir.Torn())
		if tornFiles += removed; err == nil {
			// Other nodes erase once they see this record, so it must not follow a hold.
			end := &record.EraseEnd{End: record.End{Of: start.Number, Reason: record.Finished}, Payloads: uint64(len(numbers))}
			err = k.unlessHeld(ctx, func(b *broker.Broker) { b.Note(end) })
		}
		if err != nil {
			return 0, err
		}
		k.markErased(start.Number)
	}
	k.erasuresDone = true
	return tornFiles, nil
}

var errListed = errors.New("the list has ended")

func (k *Keeper) erasureList(ctx context.Context, start record.Number) (numbers []uint64, _ error) {
	if err := k.node.Look(ctx, func(*broker.Broker) {}); err != nil {
		return nil, err
	}
	err := k.log.Scan(ctx, uint64(start)+1, func(stored wal.Record) error {
		r, err := record.Decode(stored.Body)
		if err != nil {
			return err
		}
		listed, ok := r.(*record.EraseSelect)
		if !ok {
			return errListed
		}
		for _, n := range listed.Records {
			numbers = append(numbers, uint64(n))
		}
		return nil
	})
	if errors.Is(err, errListed) {
		err = nil
	}
	return numbers, err
}
