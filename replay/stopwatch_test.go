package replay

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/throttle"
)

// A script plays records of one consumer to a stopwatch, and keeps the milliseconds of handling by tag.
type script struct {
	*stopwatch
	handling map[record.Tag]int64
}

func newScript() *script {
	return &script{newStopwatch(1, new(throttle.Tally)), map[record.Tag]int64{}}
}

func tags(all ...record.Tag) (items record.Items) {
	for _, tag := range all {
		items = append(items, record.Item{Channel: 1, Consumer: 2, Tag: tag})
	}
	return items
}

func (s *script) at(ms int64, r record.Record) {
	s.read(s.next, time.UnixMilli(ms), r)
	for _, key := range s.ended {
		s.handling[key.tag] = s.timings[key].handling.Milliseconds()
	}
}

func TestHandlingTimeExcludesWaitingInTheBuffer(t *testing.T) {
	ack := func(all ...record.Tag) record.Record { return &record.Ack{Items: tags(all...)} }
	type steps []struct {
		ms int64
		r  record.Record
	}
	for name, c := range map[string]struct {
		steps steps
		want  map[record.Tag]int64
	}{
		"in order":     {steps{{2000, ack(1)}, {2050, ack(2)}, {2100, ack(3)}}, map[record.Tag]int64{1: 2000, 2: 50, 3: 50}},
		"side by side": {steps{{50, ack(3)}, {2000, ack(1)}, {2100, ack(2)}}, map[record.Tag]int64{1: 2000, 2: 2100, 3: 50}},
		"in one ack":   {steps{{2000, ack(1, 2, 3)}}, map[record.Tag]int64{1: 2000, 2: 0, 3: 0}},
		"a nack": {
			steps{{70, &record.Nack{Items: tags(1)}}, {70, &record.Requeue{Items: tags(1)}}, {80, ack(2)}}, map[record.Tag]int64{1: 70, 2: 10},
		},
		"the consumer dies": {steps{{50, ack(1)}, {900, &record.Requeue{Items: tags(2, 3)}}}, map[record.Tag]int64{1: 50, 2: 850, 3: 0}},
		"of its poison": {
			steps{{900, &record.Requeue{Items: tags(2, 3)}}, {900, &record.Remove{Items: tags(1)}}}, map[record.Tag]int64{1: 900, 2: 0, 3: 0},
		},
	} {
		s := newScript()
		s.at(0, &record.Deliver{Items: tags(1, 2, 3)})
		for _, step := range c.steps {
			s.at(step.ms, step.r)
		}
		assert.Equal(t, c.want, s.handling, name)
	}
}

func TestHandlingIsTheSameWhereverReadingBegan(t *testing.T) {
	for _, first := range []record.Tag{1, 2} {
		s := newScript()
		for tag := first; tag <= 3; tag++ {
			s.at(int64(tag), &record.Deliver{Items: tags(tag)})
		}
		s.at(900, &record.Requeue{Items: tags(2, 3)})
		s.at(900, &record.Remove{Items: tags(1)})
		delete(s.handling, 1)
		assert.Equal(t, map[record.Tag]int64{2: 0, 3: 0}, s.handling, "from tag %d", first)
		s.at(901, &record.Stop{})
		assert.Empty(t, s.buffers)
	}
}

func TestTheHandlingOfAClientThatWorksInOrderIsExact(t *testing.T) {
	for seed := range uint64(50) {
		random, s, want := rand.New(rand.NewPCG(seed, 0)), newScript(), map[record.Tag]int64{}
		var now int64
		var delivered record.Tag
		for tag := record.Tag(1); tag < 100; tag++ {
			if delivered < tag {
				now += random.Int64N(500) // it is idle
			}
			for n := random.IntN(3); n > 0 || delivered < tag; n-- {
				delivered++
				s.at(now, &record.Deliver{Items: tags(delivered)})
			}
			want[tag] = random.Int64N(100)
			now += want[tag]
			s.at(now, &record.Ack{Items: tags(tag)})
		}
		require.Equal(t, want, s.handling, "seed %d", seed)
		s.at(now+1, &record.Stop{})
		require.Len(t, s.timings, int(delivered)-len(want), "only what is Unacked is kept")
	}
}
