package retention

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// erasureSearch finds the records whose payloads contain the chosen messages' contents.
type erasureSearch struct {
	chosen *roaring64.Bitmap
	// found has the chosen messages that are in the log, and their copies.
	found *roaring64.Bitmap
	// sent has the found messages that a replay has sent to another broker.
	sent roaring64.Bitmap
	// overlays maps each DeadLetter record with a payload to its found message.
	overlays map[record.Number]record.Number
	// inherited has the overlays that an undo gave to found copies. Their own messages may not have been found.
	inherited roaring64.Bitmap
	// searches is nil if there is nothing to look for.
	searches *pastSearches
	// edits has the replays that have an edit.
	edits map[record.Number]*pastEdit
	// The records before next have been seen.
	next    uint64
	decoder record.Decoder
}

// A pastEdit is the payload of a replay's first record. Like an expression it may quote anything, so an erasure takes all of those
// in the virtual hosts that it affects. Once its job has ended, only the copies matter.
type pastEdit struct {
	vhost string
	// listed means that the log has the job's list, without which there is no telling where its messages came from.
	listed bool
	// ofFound means that the job has selected or made one of the found messages.
	ofFound bool
}

func newErasureSearch(request *EraseRequest) *erasureSearch {
	s := &erasureSearch{chosen: roaring64.BitmapOf(request.Messages...), found: roaring64.New(), overlays: map[record.Number]record.Number{}, edits: map[record.Number]*pastEdit{}, next: 1}
	if len(request.Messages) > 0 || request.ByExpression {
		s.searches = newPastSearches(request.VHost)
	}
	return s
}

func (s *erasureSearch) catchUp(ctx context.Context, log *wal.Reader) error {
	if s.searches == nil {
		return nil
	}
	if base := log.Kept().Base; s.next <= base {
		if err := log.ScanBeforeBase(ctx, s.visit); err != nil {
			return err
		}
		s.next = max(s.next, base+1)
	}
	return log.Scan(ctx, s.next, s.visit)
}

func (s *erasureSearch) visit(stored wal.Record) error {
	if stored.Number < s.next {
		return nil
	}
	s.next = stored.Number + 1
	chosen := s.chosen.Contains(stored.Number)
	r, err := s.decoder.DecodeRecord(stored.Number, stored.Body)
	if err != nil {
		return err
	}
	if p, ok := r.(*record.Publish); ok {
		if chosen || s.chosen.Contains(uint64(p.CopyOf)) || s.found.Contains(uint64(p.CopyOf)) {
			s.found.Add(stored.Number)
			s.searches.addReplayTarget(p.Job)
			if overlay := p.Restores.Overlay; overlay != 0 && s.overlays[overlay] == 0 {
				s.inherited.Add(uint64(overlay))
			}
			if edit := s.edits[p.Job]; edit != nil {
				edit.ofFound = true
			}
		}
		return nil
	}
	if chosen {
		return fmt.Errorf("record %d is not a publish, so it is no message to erase", stored.Number)
	}
	s.searches.visit(record.Number(stored.Number), r)
	s.visitEdit(record.Number(stored.Number), r)
	if d, ok := r.(*record.DeadLetter); ok && stored.HasPayload && s.found.Contains(uint64(d.Message)) {
		s.overlays[record.Number(stored.Number)] = d.Message
	}
	if pass, ok := r.(*record.ReplayAdvance); ok && pass.Skipped == 0 {
		for _, it := range pass.Items {
			if s.found.Contains(uint64(it.Message)) {
				s.sent.Add(uint64(it.Message))
			}
		}
	}
	return nil
}

func (s *erasureSearch) visitEdit(n record.Number, r record.Record) {
	switch r := r.(type) {
	case *record.ReplayStart:
		if r.Edited() {
			s.edits[n] = &pastEdit{vhost: r.VHost}
		}
	case *record.ReplaySelect:
		if edit := s.edits[r.Job]; edit != nil {
			edit.listed = true
			edit.ofFound = edit.ofFound || slices.ContainsFunc(r.Items, func(it record.Item) bool { return s.found.Contains(uint64(it.Message)) })
		}
	}
}

// listEdits returns the edits to erase, and counts them in the report.
func (s *erasureSearch) listEdits(log *wal.Reader, inUse func(uint64) bool, report *Erasure) (edits []record.Number) {
	for n, edit := range s.edits {
		concerned := edit.ofFound || s.searches.affects(edit.vhost)
		if inUse(uint64(n)) {
			if edit.ofFound {
				report.EditsInUse++
			}
		} else if concerned || !edit.listed {
			if _, err := log.Payload(uint64(n)); errors.Is(err, wal.ErrErased) {
				continue
			}
			if edits = append(edits, n); concerned {
				report.Edits++
			}
		}
	}
	return edits
}

// erasureLists have the records whose payloads an erasure destroys. The searches include the edits.
type erasureLists struct{ messages, overlays, searches []record.Number }

func (s *erasureSearch) result(log *wal.Reader, refs references) (report Erasure, _ erasureLists, err error) {
	var messages, overlays, searches []record.Number
	backedUp := datadir.OfLog(log.Dir()).BackedUp()
	if s.searches != nil {
		searches, err = s.searches.list(log)
		report.Searches, report.SearchesLeft = uint64(len(searches)), s.searches.left()
	}
	queued := func(n uint64) bool { return n > refs.record || refs.Payloads.Contains(n) }
	searches = append(searches, s.listEdits(log, queued, &report)...)
	slices.Sort(searches)
	for n := range roaring64.Values(s.found) {
		if !queued(n) {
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
		// An undo's copy has the overlay of its original.
		if !queued(uint64(message)) && !queued(uint64(overlay)) {
			overlays = append(overlays, overlay)
		}
	}
	for n := range roaring64.Values(&s.inherited) {
		if _, err := log.Payload(n); !queued(n) && !errors.Is(err, wal.ErrNotKept) {
			overlays = append(overlays, record.Number(n))
		}
	}
	slices.Sort(overlays)
	inLog := s.found.AndCardinality(s.chosen)
	report.Selected, report.Copies = s.chosen.GetCardinality(), s.found.GetCardinality()-inLog
	report.Erased, report.Overlays, report.NotKept = uint64(len(messages)), uint64(len(overlays)), report.Selected-inLog
	return report, erasureLists{messages, overlays, searches}, errors.Join(err, refs.Err())
}

// pastSearches finds the logged --where expressions that an erasure destroys. There is no telling which of them quote the erased
// messages, so it takes all of them in the virtual hosts that the erasure affects.
type pastSearches struct {
	// affected has those virtual hosts, or is nil for all. A search across all virtual hosts counts as in "".
	affected map[string]bool
	// vhosts has the virtual host of each Search record, and targets that of each replay.
	vhosts, targets map[record.Number]string
	// inRecords counts, by virtual host, the expressions that format 1 stored in record bodies, where they cannot be erased.
	inRecords map[string]uint64
}

func newPastSearches(vhost string) *pastSearches {
	p := &pastSearches{vhosts: map[record.Number]string{}, targets: map[record.Number]string{}, inRecords: map[string]uint64{}}
	if vhost != "" {
		p.affected = map[string]bool{vhost: true, "": true}
	}
	return p
}

func (p *pastSearches) visit(n record.Number, r record.Record) {
	switch r := r.(type) {
	case *record.Search:
		p.vhosts[n] = r.VHost
	case *record.ReplayStart:
		p.targets[n] = r.VHost
		if _, found := record.CutExpression(r.Selection); found {
			p.inRecords[r.VHost]++
		}
	case *record.Read:
		if record.IsExpression(r.Selection) {
			p.inRecords[r.VHost]++
		}
	}
}

// addReplayTarget adds the virtual host that a replay has sent copies to.
func (p *pastSearches) addReplayTarget(job record.Number) {
	if p.affected != nil {
		p.affected[p.targets[job]] = true
	}
}

func (p *pastSearches) affects(vhost string) bool { return p.affected == nil || p.affected[vhost] }

// left counts the expressions that the erasure would destroy if it could.
func (p *pastSearches) left() (count uint64) {
	for vhost, n := range p.inRecords {
		if p.affects(vhost) {
			count += n
		}
	}
	return count
}

// list returns, in order, the Search records whose expressions have not been erased yet.
func (p *pastSearches) list(log *wal.Reader) (searches []record.Number, _ error) {
	for _, n := range slices.Sorted(maps.Keys(p.vhosts)) {
		if !p.affects(p.vhosts[n]) {
			continue
		}
		_, gone, err := lookup.Expression(log, n)
		if err != nil {
			return nil, err
		}
		if gone != record.Erased {
			searches = append(searches, n)
		}
	}
	return searches, nil
}
