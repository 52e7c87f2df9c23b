package replay

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/spoormq/spoor/internal/record"
)

func TestEveryRecordTypeHasAnEventType(t *testing.T) {
	for kind := byte(1); ; kind++ {
		r, err := record.Decode([]byte{kind})
		if err != nil {
			assert.ErrorIs(t, err, record.ErrNewer)
			return
		}
		eventType, _ := eventsOf(r)
		assert.Contains(t, Types(), eventType, "add %T to eventsOf in replay/mapping.go, and its event type to replay/type.go", r)
	}
}
