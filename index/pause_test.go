package index

import (
	"errors"
	"testing"

	"github.com/spoormq/spoor/internal/record"
)

// A salvage may have lost the end of a pause, or the whole of its queue.
func TestAGapLeavesAQueueWithOnePauseAtMost(t *testing.T) {
	t.Parallel()
	s := backlog(t, t.TempDir(), 1)
	pause := &record.QueuePause{Queue: testQueue}
	check(t, errors.Join(apply(s, pause), apply(s, &record.Lost{}), apply(s, &record.QueuePause{Queue: s.Record()}), apply(s, pause)))
	if all := DefinitionsOf[*record.QueuePause](s); len(all) != 1 || all[0].Number != s.Record() || s.Queue(testQueue).Paused != s.Record() {
		t.Fatalf("the pauses are %+v", all)
	}
	check(t, apply(s, &record.QueueDelete{End: record.End{Of: testQueue}}))
	if all := DefinitionsOf[*record.QueuePause](s); len(all) > 0 {
		t.Errorf("the pauses %+v have outlived their queue", all)
	}
}
