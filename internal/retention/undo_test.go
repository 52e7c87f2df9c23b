package retention

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/republish"
	"github.com/spoormq/spoor/wal"
)

// An undoRig has a dead letter in the queue "dead", which has room for just one message.
type undoRig struct {
	*rig
	replays          *republish.Runner
	body             []byte
	message, overlay uint64
}

func newUndoRig(t *testing.T, options Options) *undoRig {
	t.Parallel()
	r := &undoRig{rig: manualRig(t, t.TempDir(), smallSegments, options), body: noise(1, 600)[0]}
	r.replays = republish.New(r.engine, republish.Config{DataDir: r.dir, Lookups: lookup.Open(r.dir, r.log)})
	t.Cleanup(r.replays.Close)
	r.declare("dead", amqp.Table{"x-max-length": 1})
	r.declare("orders", amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	r.publish("orders", r.body)
	require.NoError(t, r.take("orders").Reject(false))
	require.NoError(t, r.take("dead").Reject(true))
	require.NoError(t, r.ch.Qos(0, 0, false))
	r.message, r.overlay = r.numberOf(r.body), r.last(replay.DeadLetter)
	return r
}

func (r *undoRig) last(t replay.Type) (n uint64) {
	history := replay.FromEngine(r.engine, nil, replay.Options{})
	require.NoError(r.t, history.Events(r.t.Context(), replay.Filter{Types: []replay.Type{t}}, func(e replay.Event) error {
		n = e.Record
		return nil
	}))
	return n
}

// purge returns the undo.
func (r *undoRig) purge() republish.Request {
	_, err := r.ch.QueuePurge("dead", false)
	require.NoError(r.t, err)
	at := replay.When{Record: r.last(replay.QueuePurge)}
	return republish.Request{Filter: replay.Filter{Queue: "dead", Types: []replay.Type{replay.Purge}, Since: at, Until: at}, Queue: "dead"}
}

func (r *undoRig) execute(undo republish.Request) *republish.Plan {
	plan, err := r.replays.Execute(r.t.Context(), undo, replay.Options{})
	require.NoError(r.t, err)
	return plan
}

func (r *undoRig) expireHistory() {
	r.churn(64)
	r.round()
}

// takeRestored acks the dead letter's copy.
func (r *undoRig) takeRestored() {
	d := r.take("dead")
	require.Equal(r.t, []any{r.body, "orders"}, []any{d.Body, d.Headers["x-last-death-queue"]})
	require.NoError(r.t, d.Ack(false))
	require.NoError(r.t, r.ch.Qos(0, 0, false))
}

func (r *undoRig) erase(message uint64) *Erasure {
	report, err := r.Erase(r.t.Context(), EraseRequest{Messages: []uint64{message}, Execute: true})
	require.NoError(r.t, err)
	return &report
}

func TestAnUndoOfABacklogOlderThanHistoryKeepsWhatItNeeds(t *testing.T) {
	r := newUndoRig(t, Options{MaxAge: instant})
	r.expireHistory()
	require.Greater(t, r.log.Kept().Base, r.overlay)
	undo := r.purge()

	// Retention runs while the job waits for room, and again while the copy is queued.
	r.publish("dead", []byte("filler"))
	plan := r.execute(undo)
	r.expireHistory()
	require.Greater(t, r.log.Kept().Base, plan.Job)
	r.drain("dead", []byte("filler"))
	require.NoError(t, r.take("dead").Reject(true))
	r.expireHistory()
	r.takeRestored()

	_, err := r.replays.Execute(t.Context(), undo, replay.Options{})
	require.ErrorContains(t, err, "can no longer be undone")
	r.stop()
}

func TestAnUndoReportsThePayloadsThatRetentionHasRemoved(t *testing.T) {
	r := newUndoRig(t, Options{PayloadMaxAge: instant})
	r.expireHistory()
	undo := r.purge()
	r.expireHistory()
	r.expireHistory()
	plan := r.execute(undo)
	require.False(t, plan.Executed)
	require.Equal(t, map[string]uint64{record.NotKept.String(): 1}, plan.LeftOut)
}

func TestAnOverlayIsErasedOnlyOnceTheUndosCopyHasLeft(t *testing.T) {
	r := newUndoRig(t, Options{})
	_, err := r.replays.Await(t.Context(), r.execute(r.purge()).Job, nil)
	require.NoError(t, err)
	require.ErrorContains(t, r.erase(r.message).Unfinished(), "still queued")
	r.takeRestored()
	require.NoError(t, r.erase(r.message).Unfinished())
	_, err = r.log.Payload(r.overlay)
	require.ErrorIs(t, err, wal.ErrErased)
	r.stop()
}

func TestErasingAnUndosCopyErasesItsOverlay(t *testing.T) {
	r := newUndoRig(t, Options{})
	undo := r.purge()
	_, err := r.replays.Await(t.Context(), r.execute(undo).Job, nil)
	require.NoError(t, err)
	r.takeRestored()
	require.EqualValues(t, 1, r.erase(r.numberOf(r.body)).Overlays)

	undo.Again = true
	require.Equal(t, map[string]uint64{record.Erased.String(): 1}, r.execute(undo).LeftOut, "the original has lost its x-death")
	r.stop()
}
