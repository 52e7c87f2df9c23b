package index

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spoormq/spoor/internal/record"
)

// FuzzSnapshot puts right checksums around one section and a directory, to reach the
// decoders of a checkpoint's keys and values.
func FuzzSnapshot(f *testing.F) {
	_, file := snapshotOf(f, 3)
	directorySize := int(binary.BigEndian.Uint64(file[len(file)-snapshotFoot:]))
	f.Add(file[snapshotHead:len(file)-snapshotFoot-directorySize], []byte{})
	path := filepath.Join(f.TempDir(), "snapshot")

	f.Fuzz(func(t *testing.T, section, moreDirectory []byte) {
		directory := binary.AppendUvarint(appendSized(nil, []byte{0xff}), uint64(len(section)))
		directory = append(binary.AppendUvarint(directory, uint64(checksum(section))), moreDirectory...)
		foot := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, uint64(len(directory))), checksum(directory))
		check(t, os.WriteFile(path, slices.Concat(file[:snapshotHead], section, directory, foot), 0o600))

		s, err := OpenSnapshot(path)
		if err == nil {
			defer s.Close()
			s.Digest()
			err = errors.Join(Compare(s, s), s.WriteSnapshot(new(bytes.Buffer)))
		}
		if err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, errDiffers) && !errors.Is(err, record.ErrNewer) {
			t.Fatal(err)
		}
	})
}
