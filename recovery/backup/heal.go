package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spoormq/spoor/wal"
)

// copyDamaged copies a file that has damaged payloads, with the sound ones that the backup has in their
// place. The file may have been merged from others since, whose pieces are about to go.
func (c *Copier) copyDamaged(ctx context.Context, f wal.File, local io.ReaderAt) (err error) {
	damaged, err := wal.SoundPayloads{}.Heal(io.Discard, io.NewSectionReader(local, 0, f.Size))
	if err != nil {
		return fmt.Errorf("read %s: %w", f.Name, err)
	}
	sound := wal.SoundPayloads{}
	err = c.current.payloads(ctx, c.store, damaged, func(n uint64, payload []byte) error {
		sound[n] = bytes.Clone(payload)
		return nil
	})
	if err != nil {
		return fmt.Errorf("%s has damaged payloads, and the backup's copies of them cannot be read: %w", f.Name, err)
	}
	healed, err := os.CreateTemp("", "spoor-backup-")
	if err != nil {
		return fmt.Errorf("make room for a sound copy of %s (TMPDIR says where): %w", f.Name, err)
	}
	defer func() { err = errors.Join(err, healed.Close()) }()
	if err := os.Remove(healed.Name()); err != nil {
		return err
	}
	left, err := sound.Heal(healed, io.NewSectionReader(local, 0, f.Size))
	if err != nil {
		return fmt.Errorf("make a sound copy of %s: %w", f.Name, err)
	}
	copied := f
	if copied.Size, err = healed.Seek(0, io.SeekCurrent); err == nil {
		err = c.copyFile(ctx, copied, healed)
	}
	if err != nil {
		return err
	}
	known := c.files[f.Name]
	known.Damage = fileDamage{Size: f.Size, Healed: uint64(len(damaged) - len(left)), Left: uint64(len(left))}
	c.files[f.Name] = known
	return nil
}
