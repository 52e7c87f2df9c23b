package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spoormq/spoor/wal/logdir"
	"github.com/spoormq/spoor/wal/salvage"
)

// copyDamaged copies a file that has damaged payloads, and replaces them with the good copies that the backup has. The file
// may have been merged from others since the last round, and the pieces of those are about to be deleted.
func (c *Copier) copyDamaged(ctx context.Context, f logdir.File, local io.ReaderAt) (err error) {
	damaged, err := salvage.PatchPayloads(io.Discard, io.NewSectionReader(local, 0, f.Size), nil)
	if err != nil {
		return fmt.Errorf("read %s: %w", f.Name, err)
	}
	intact := map[uint64][]byte{}
	err = c.current.payloads(ctx, c.store, damaged, func(n uint64, payload []byte) error {
		intact[n] = bytes.Clone(payload)
		return nil
	})
	if err != nil {
		return fmt.Errorf("%s has damaged payloads, and the backup's copies of them cannot be read: %w", f.Name, err)
	}
	repaired, err := os.CreateTemp("", "spoor-backup-")
	if err != nil {
		return fmt.Errorf("create a temporary file for a repaired copy of %s (set TMPDIR to choose where): %w", f.Name, err)
	}
	defer func() { err = errors.Join(err, repaired.Close()) }()
	if err := os.Remove(repaired.Name()); err != nil {
		return err
	}
	left, err := salvage.PatchPayloads(repaired, io.NewSectionReader(local, 0, f.Size), intact)
	if err != nil {
		return fmt.Errorf("make a repaired copy of %s: %w", f.Name, err)
	}
	copied := f
	if copied.Size, err = repaired.Seek(0, io.SeekCurrent); err == nil {
		err = c.copyFile(ctx, copied, repaired)
	}
	if err != nil {
		return err
	}
	known := c.files[f.Name]
	known.Damage = fileDamage{Size: f.Size, Repaired: uint64(len(damaged) - len(left)), Unrepaired: uint64(len(left))}
	c.files[f.Name] = known
	return nil
}
