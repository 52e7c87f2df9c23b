package archive

import (
	"context"
	"fmt"
	"slices"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// Erase destroys the payloads of the given committed records: in every file of the log, in files kept for a [logdir.Pin], and in
// memory. The records stay. It first lists them permanently in [logdir.Files.Erasures].
func (mt *Maintenance) Erase(ctx context.Context, numbers []uint64) error {
	if len(numbers) == 0 {
		return nil
	}
	numbers = slices.Compact(slices.Sorted(slices.Values(numbers)))
	first, last := numbers[0], numbers[len(numbers)-1]
	if end := mt.files.End().Record; first == 0 || last > end {
		return fmt.Errorf("records %d to %d are %w, which ends at record %d", first, last, logdir.ErrNotFound, end)
	}
	if err := mt.removeWithPermit(func() error { return mt.files.WriteErasure(numbers) }); err != nil {
		return err
	}
	if err := mt.closeUpTo(ctx, last); err != nil {
		return err
	}
	between := func(first, last uint64) bool {
		i, _ := slices.BinarySearch(numbers, first)
		return i < len(numbers) && numbers[i] <= last
	}
	containsAny := func(seg *logdir.Segment) (bool, error) {
		if seg.Kind == format.KindRelics && !between(seg.Name.First, seg.Name.Last) {
			return false, nil
		}
		return mt.containsRecord(ctx, seg,
			func(b *logdir.Block) bool { return b.Kind == format.KindRelics || between(b.First, b.End().Record) },
			func(number uint64, payloadStored bool) bool { return payloadStored && between(number, number) })
	}
	erase := func(it *format.Item) {
		if it.HasPayload && between(it.Number, it.Number) {
			it.Gone = format.CodecErased
		}
	}
	rewrite := func(run []*logdir.Segment) error { return mt.rewrite(ctx, run, erase, everyRecord) }
	if err := mt.eachRun(mt.files.Current().Relics, containsAny, rewrite); err != nil {
		return err
	}
	files, err := mt.closedBetween(first, last)
	if err == nil {
		err = mt.eachRun(files, containsAny, rewrite)
	}
	if mt.manager.forgetPayloads(last); err != nil {
		return err
	}
	// A replaced file that is still pinned may contain the payloads too.
	return mt.removeWithPermit(mt.files.RemovePinned)
}

// RemoveTornTails removes the torn tails that were saved in keepDir, since they may contain any payload, and returns how many
// there were.
func (mt *Maintenance) RemoveTornTails(keepDir string) (files int, _ error) {
	err := mt.removeWithPermit(func() error { return mt.files.FS.RemoveMatching(keepDir, func(string) bool { files++; return true }) })
	return files, err
}
