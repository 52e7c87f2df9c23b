package logdir

import (
	"testing"

	"github.com/spoormq/spoor/wal/format"
)

func FuzzRangeName(f *testing.F) {
	f.Add(numberName(1) + "-" + numberName(9) + "-" + numberName(1))
	f.Fuzz(func(t *testing.T, name string) {
		if n, ok := ParseRangeName(name); ok && NewMergedSegment("", format.KindMerged, n).Path != MergedDir("", format.KindMerged)+"/"+name {
			t.Errorf("%q decodes to %+v", name, n)
		}
	})
}
