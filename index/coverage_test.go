package index

import (
	"errors"
	"testing"

	"github.com/spoormq/spoor/internal/record"
)

func TestEveryRecordTypeIsApplied(t *testing.T) {
	for kind := byte(1); ; kind++ {
		r, err := record.Decode([]byte{kind})
		if errors.Is(err, record.ErrNewer) {
			return
		}
		check(t, err)
		for _, inGap := range []bool{false, true} {
			s, where := newState(newStore(readerSizes)), "apply in index/fold.go"
			if inGap {
				check(t, apply(s, &record.Lost{}))
				where = "applyInGap in index/gap.go"
			}
			// Most empty records do not fit an empty state, which is another error.
			if errors.Is(apply(s, r), errNoCase) {
				t.Errorf("give %T a case in %s or, if it changes no state, list it in needsCase", r, where)
			}
		}
	}
}
