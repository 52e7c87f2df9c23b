package backup

import (
	"context"
	"encoding/hex"
	"fmt"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// Read calls use with the files of the backup in a store, and again if a later round removes a piece that it needs.
func Read(ctx context.Context, s Store, use func(Summary, wal.Copy) error) error {
	return withBackup(ctx, s, func(m *manifest) error { return use(m.Summary, m.copy(ctx, s)) })
}

// copy returns the backup's files, which are downloaded piece by piece as they are read.
func (m *manifest) copy(ctx context.Context, s Store) (c wal.Copy) {
	byName := map[string]file{}
	for _, f := range m.files {
		c.Names, byName[f.Name] = append(c.Names, f.Name), f
	}
	var last piece
	var data []byte
	c.ReadAt = func(name string, offset int64) ([]byte, error) {
		for _, p := range byName[name].Pieces {
			if offset >= p.Size {
				offset -= p.Size
				continue
			}
			if p != last {
				got, err := p.get(ctx, s)
				if err != nil {
					return nil, err
				}
				last, data = p, got
			}
			return data[offset:], nil
		}
		return nil, nil
	}
	return c
}

// payloads visits those of the given records, in ascending order, whose payloads the
// backup has with the hash that their records hold. A payload is valid only during the call.
func (m *manifest) payloads(ctx context.Context, s Store, numbers []uint64, visit func(number uint64, payload []byte) error) error {
	id, err := hex.DecodeString(m.Log)
	if err != nil || len(id) != 16 {
		return fmt.Errorf("%w: its manifest names no log", ErrDamaged)
	}
	return m.copy(ctx, s).Payloads([16]byte(id), numbers, func(stored wal.Record, payload []byte) error {
		if !record.Vouches(stored.Body, payload) {
			return nil
		}
		return visit(stored.Number, payload)
	})
}
