package retention

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/test/harness"
	"github.com/spoormq/spoor/wal"
)

// instant is an age that everything has by the next round.
const instant = time.Nanosecond

var clerk = record.Actor{Operator: "clerk"}

func TestAgeRemovesAllThatTheStateDoesNotNeed(t *testing.T) {
	r := manualRig(t, t.TempDir(), smallSegments, Options{MaxAge: instant})
	bodies := noise(6, 2000)
	acked, ready, unacked, dead, streamed, delayed := bodies[0], bodies[1], bodies[2], bodies[3], bodies[4], bodies[5]
	r.declare("dead", nil)
	r.declare("jobs", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	r.declare("stream", amqp.Table{"x-queue-type": "stream"})
	require.NoError(t, r.ch.ExchangeDeclare("later", "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "fanout"}))
	require.NoError(t, r.ch.Publish("later", "", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Headers: amqp.Table{"x-delay": 3_600_000}, Body: delayed}))
	r.publish("stream", streamed)
	r.publish("jobs", acked, dead, unacked, ready)
	r.drain("jobs", acked)
	require.NoError(t, r.take("jobs").Reject(false))
	r.take("jobs")
	gone, held := r.numberOf(acked), r.numberOf(delayed)
	for range 2 {
		r.churn(256)
		r.round()
	}

	_, err := r.log.Record(gone)
	require.ErrorIs(t, err, wal.ErrNotKept)
	_, err = recovery.StateAt(t.Context(), r.log, gone, nil)
	require.ErrorIs(t, err, wal.ErrNotKept)
	require.False(t, onDisk(t, r.dir, acked))
	extents, err := r.log.Extents()
	require.NoError(t, err)
	require.LessOrEqual(t, len(extents), 2, "old messages pin no file")

	digest := r.stop().Digest
	require.NoError(t, os.RemoveAll(filepath.Join(r.dir, "index")))
	rebuilt, err := recovery.Inspect(t.Context(), datadir.Dir(r.dir), nil)
	require.NoError(t, err)
	require.Equal(t, digest, rebuilt.State.Digest())
	require.NoError(t, rebuilt.Close())

	r = manualRig(t, r.dir, smallSegments, Options{MaxAge: instant})
	require.Equal(t, held, r.numberOf(delayed))
	letter := r.take("dead")
	require.Equal(t, dead, letter.Body)
	require.Equal(t, "jobs", letter.Headers["x-first-death-queue"])
	r.drain("jobs", unacked, ready)
	require.NoError(t, r.ch.Qos(1, 0, false))
	deliveries, err := r.ch.Consume("stream", "", false, false, false, false, amqp.Table{"x-stream-offset": "first"})
	require.NoError(t, err)
	require.Equal(t, streamed, (<-deliveries).Body)

	r.round()
	require.False(t, onDisk(t, r.dir, ready), "a relic goes once it is not needed")
	r.stop()
}

func TestYoungHistoryStays(t *testing.T) {
	r := manualRig(t, t.TempDir(), smallSegments, Options{MaxAge: time.Hour, SnapshotEvery: 1})
	for range 3 {
		r.churn(64)
		r.round()
	}
	require.Len(t, r.snapshots(), 3)
	require.Zero(t, r.log.Kept())
}

func TestAMessagesHistoryOutlivesItsBody(t *testing.T) {
	r := manualRig(t, t.TempDir(), smallSegments, Options{PayloadMaxAge: instant})
	r.declare("jobs", nil)
	bodies := noise(2, 2000)
	r.publish("jobs", bodies...)
	r.drain("jobs", bodies[0])
	n := r.numberOf(bodies[0])
	for range 6 {
		r.churn(32)
		r.round()
	}
	_, err := r.log.Payload(n)
	require.ErrorIs(t, err, wal.ErrNotKept)
	require.False(t, onDisk(t, r.dir, bodies[0]))
	past, err := recovery.StateAt(t.Context(), r.log, n, nil)
	require.NoError(t, err)
	require.EqualValues(t, 1, past.Queues()[0].Counts().Ready)
	require.NoError(t, past.Close())
	require.Len(t, r.snapshots(), 2, "those that only the payloads' horizon needed are gone")
	r.drain("jobs", bodies[1])
	require.Zero(t, r.stop().Base)
}

func TestPayloadsStayWithinTheirSize(t *testing.T) {
	const limit = 512 << 10
	r := manualRig(t, t.TempDir(), smallSegments, Options{PayloadMaxSize: limit, NoArchive: true})
	for range 24 {
		r.churn(64)
		r.round()
	}
	v := r.stop()
	require.Zero(t, v.Base)
	require.LessOrEqual(t, v.Payloads*8<<10, uint64(limit))
	require.Greater(t, v.Payloads*8<<10, uint64(limit/2))
}

const smallLimit = 2 << 20

func TestSizeRemovesHistoryOnlyAsFarAsItMust(t *testing.T) {
	r := manualRig(t, t.TempDir(), smallSegments, Options{MaxSize: smallLimit})
	r.declare("jobs", nil)
	old := noise(1, 2000)
	r.publish("jobs", old...)
	for range 32 {
		r.churn(128)
		r.round()
		require.LessOrEqual(t, r.Stats().Used, int64(smallLimit*trimAt/100))
		require.Empty(t, r.engine.Blocked())
	}
	require.Greater(t, r.Stats().Used, int64(smallLimit/2))
	r.drain("jobs", old...)
	require.NotZero(t, r.stop().Base)
}

// fillUntilBlocked publishes until a round blocks publishers for the size, and returns the bodies.
func (r *rig) fillUntilBlocked(queue string) (bodies [][]byte) {
	r.t.Helper()
	for r.engine.Blocked() == "" {
		some := noise(4, 32<<10)
		r.publish(queue, some...)
		r.round()
		bodies = append(bodies, some...)
		require.Less(r.t, r.Stats().Used, int64(smallLimit))
	}
	require.Contains(r.t, r.engine.Blocked(), "size limit")
	return bodies
}

func (r *rig) awaitUnblocked() {
	r.t.Helper()
	harness.Await(r.t, "publishers to be let go", func() bool { r.round(); return r.engine.Blocked() == "" })
}

func TestABacklogBlocksPublishersUntilItIsDrained(t *testing.T) {
	r := manualRig(t, t.TempDir(), smallSegments, Options{MaxSize: smallLimit})
	r.declare("jobs", nil)
	r.drain("jobs", r.fillUntilBlocked("jobs")...)
	r.awaitUnblocked()
	r.churn(32)
	r.stop()
}

func TestStrictRetentionBlocksAndDropsOnlyForAge(t *testing.T) {
	r := manualRig(t, t.TempDir(), smallSegments, Options{MaxSize: smallLimit, Strict: true})
	r.fillUntilBlocked("nowhere")
	require.Zero(t, r.log.Kept())
	r.lower(Options{MaxAge: instant, MaxSize: smallLimit, Strict: true})
	r.awaitUnblocked()
	r.stop()
}

func TestAHoldStopsAllRemovalAcrossARestart(t *testing.T) {
	options := Options{MaxAge: instant, MaxSize: smallLimit}
	r := manualRig(t, t.TempDir(), smallSegments, options)
	require.NoError(t, r.PlaceHold(t.Context(), "case-7", "", clerk))
	require.NoError(t, r.PlaceHold(t.Context(), "case-8", "", clerk))
	require.ErrorContains(t, r.PlaceHold(t.Context(), "case-7", "", clerk), "in force already")
	body := r.fillUntilBlocked("nowhere")[0]
	r.stop()

	r = manualRig(t, r.dir, smallSegments, options)
	require.NoError(t, r.ReleaseHold(t.Context(), "case-7", clerk))
	r.round()
	_, err := r.Erase(t.Context(), EraseRequest{Messages: []uint64{r.numberOf(body)}, Execute: true})
	require.ErrorIs(t, err, ErrHeld)
	require.Zero(t, r.log.Kept())

	require.NoError(t, r.ReleaseHold(t.Context(), "case-8", clerk))
	r.awaitUnblocked()
	require.False(t, onDisk(t, r.dir, body))
}

func TestADamagedSnapshotNeverBecomesTheBase(t *testing.T) {
	r := manualRig(t, t.TempDir(), smallSegments, Options{MaxAge: instant})
	r.churn(64)
	require.NoError(t, r.Snapshot(t.Context()))
	damaged := r.snapshots()[0]
	data, err := os.ReadFile(damaged.Path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(damaged.Path, bytes.Replace(data, []byte("guest"), []byte("ghost"), 1), 0o600))
	require.Error(t, r.Round(t.Context()))
	require.Zero(t, r.log.Kept())

	r.churn(32)
	r.round()
	require.False(t, slices.Contains(r.snapshots(), damaged))
	require.Greater(t, r.stop().Base, damaged.Record)
}

func TestAnAutoAckedMessageStaysUntilItIsSent(t *testing.T) {
	// The sender is held up in its first read of a payload.
	var trap atomic.Bool
	caught, release := make(chan struct{}), make(chan struct{})
	log := wal.Options{SegmentSize: smallSegments.SegmentSize, Intercept: func(op, _ string) error {
		if op == "read" && trap.CompareAndSwap(true, false) {
			close(caught)
			<-release
		}
		return nil
	}}
	r := manualRig(t, t.TempDir(), log, Options{})
	r.declare("jobs", nil)
	bodies := noise(8, 8<<10)
	r.publish("jobs", bodies...)
	r.stop()

	r = manualRig(t, r.dir, log, Options{MaxAge: instant, LowerAtOnce: true})
	trap.Store(true)
	go func() {
		<-caught
		assert.NoError(t, r.Round(t.Context()))
		close(release)
	}()
	deliveries, err := r.ch.Consume("jobs", "", true, false, false, false, nil)
	require.NoError(t, err)
	for i, body := range bodies {
		require.True(t, bytes.Equal(body, (<-deliveries).Body), "message %d", i)
	}
	require.NotZero(t, r.log.Kept().Base)
}
