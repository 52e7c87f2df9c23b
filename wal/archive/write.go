package archive

import (
	"context"
	"errors"
	"io"
	"path/filepath"

	"github.com/spoormq/spoor/wal/format"
	"github.com/spoormq/spoor/wal/logdir"
)

// WriteFile durably writes a file under dir with what fill adds, and reads it
// back before it gets its name. It writes none if fill adds nothing.
func WriteFile(ctx context.Context, files *logdir.Files, kind byte, name logdir.RangeName, pause func() error, fill func(*format.Merger) error) error {
	draft, err := writeDraft(ctx, files, kind, name, pause, fill)
	if draft != nil {
		_, err = publishDraft(files, draft)
	}
	return err
}

// writeDraft is writeMerged up to the naming. It returns nil if fill adds nothing.
func writeDraft(ctx context.Context, files *logdir.Files, kind byte, name logdir.RangeName, pause func() error, fill func(*format.Merger) error) (*logdir.Segment, error) {
	d, dir := files.FS, files.Path
	draft := logdir.NewMergedSegment(dir, kind, name)
	draft.Path = filepath.Join(logdir.MergedDir(dir, kind), draftName)
	if err := d.MakeDir(logdir.MergedDir(dir, kind)); err != nil {
		return nil, err
	}
	var end format.Position
	var carried int
	err := d.WriteTemporary(draft.Path, func(w io.Writer) error {
		m := format.NewMerger(kind, w, pause)
		if err := fill(m); err != nil {
			return err
		}
		err := m.Flush()
		end, carried = m.End, m.DamagedPayloads
		return err
	})
	if err != nil {
		return nil, err
	}
	if end.Block == 0 {
		return nil, d.RemoveUnsynced(draft.Path)
	}
	if kind == format.KindMerged {
		draft.Name.Last = end.Block
	}
	check := logdir.Checker{SkipDamagedChunks: true}
	err = files.WalkFile(ctx, draft, func(c *logdir.Cursor, b *logdir.Block) error {
		return errors.Join(check.Check(c, b, nil, nil), pause())
	})
	files.Retire(draft)
	if err == nil && check.DamagedPayloads != carried {
		err = format.DamageAt(draft.Path, 0, "a payload chunk is not as it was written")
	}
	if err != nil {
		return nil, errors.Join(err, d.RemoveUnsynced(draft.Path))
	}
	return draft, nil
}

func publishDraft(files *logdir.Files, draft *logdir.Segment) (*logdir.Segment, error) {
	seg := logdir.NewMergedSegment(files.Path, draft.Kind, draft.Name)
	if err := files.FS.Rename(draft.Path, seg.Path); err != nil {
		return nil, err
	}
	return seg, nil
}

func (mt *Maintenance) write(ctx context.Context, kind byte, first, last uint64, fill func(*format.Merger) error) (*logdir.Segment, error) {
	mt.manager.generation++
	draft, err := writeDraft(ctx, mt.files, kind, logdir.RangeName{First: first, Last: last, Generation: mt.manager.generation}, mt.pause, fill)
	if draft == nil {
		return nil, err
	}
	// With its name it counts before the files that it replaces.
	if err := mt.acquirePermit(); err != nil {
		return nil, errors.Join(err, mt.files.FS.RemoveUnsynced(draft.Path))
	}
	return publishDraft(mt.files, draft)
}

// CopyBlocks adds the written blocks that b stands for, up to a record. edit sees each record first.
func CopyBlocks(m *format.Merger, check *logdir.Checker, c *logdir.Cursor, b *logdir.Block, until uint64, edit func(*format.Item)) error {
	if err := m.BeginPart(b.Timeline); err != nil {
		return err
	}
	return check.Check(c, b, func(it *format.Item) error {
		if it.Number <= until {
			edit(it)
			m.Add(it)
		}
		return nil
	}, func(h *format.Header) error {
		if h.First > until {
			return nil
		}
		if err := m.EndPart(*h); err != nil || h.End().Record > until || m.End == h.End() {
			return err
		}
		return b.MarkDamaged(format.ErrChainMismatch)
	})
}
