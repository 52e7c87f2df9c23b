package outbox

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/broker/event"
	"github.com/spoormq/spoor/internal/record"
)

func accepting() *Set {
	s := NewSet(nil)
	s.Accept()
	return s
}

func TestAClosedOutboxStartsNoSender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started atomic.Int64
		o := accepting().New()
		o.Start(func() { started.Add(1) })
		require.True(t, o.Idle())
		o.Close()
		o.Post(make([]event.Event, 1))
		synctest.Wait()
		require.EqualValues(t, 1, started.Load())
	})
}

func TestAnEventIsLeasedFromPostUntilRelease(t *testing.T) {
	s := accepting()
	leased := func() (messages []record.Number) {
		s.EachLeased(func(events []event.Event) { messages = append(messages, events[0].Message) })
		return messages
	}
	o := s.New()
	o.Post([]event.Event{{Content: event.Content{Message: 1}}})
	o.Take(nil)
	o.Post([]event.Event{{Content: event.Content{Message: 2}}})
	require.Equal(t, []record.Number{1, 2}, leased())
	o.Release()
	require.Equal(t, []record.Number{2}, leased())
	o.Close()
	require.Empty(t, leased())
	require.Zero(t, s.MemoryUsed())
}

func TestDrainWaitsForEveryClientOfTheTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.Nil(t, NewSet(nil).New())
		s, began := accepting(), time.Now()
		o := s.New()
		go func() {
			<-o.Serving.Done()
			time.Sleep(time.Minute)
			o.Close()
		}()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		s.Drain(ctx, event.Event{})
		require.Equal(t, time.Second+time.Minute, time.Since(began))
		require.Len(t, o.Take(nil), 1)
		require.Nil(t, s.New())

		s.Accept()
		require.NoError(t, s.New().Draining.Err())
	})
}
