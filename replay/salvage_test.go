package replay_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/recovery/backup"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/replay/republish"
)

// Each block of a crashed log is lost in turn. Every query must still return a result that agrees with the state, and must report
// the loss.
func TestQueriesOnASalvagedLog(t *testing.T) {
	s := startBroker(t)
	s.declare("dead", nil)
	s.declare("jobs", deadLettersTo("dead"))
	ids := []string{"acked", "rejected", "held", "purged"}
	s.publish("jobs", ids...)
	s.must(s.get("jobs", false).Ack(false))
	s.must(s.get("jobs", false).Reject(false))
	s.get("jobs", false)
	_, err := s.QueuePurge("jobs", false)
	s.must(err)

	const first = "log/00000000000000000001"
	early, err := os.ReadFile(filepath.Join(s.dir, first))
	s.must(err)
	// Damage to the last block would be a torn tail.
	s.declare("last", nil)
	image := s.crashImage()
	whole, err := os.ReadFile(filepath.Join(image, first))
	s.must(err)
	losses := 0
	for at := range early {
		if !bytes.HasPrefix(whole[at:], []byte("SPLB")) {
			continue
		}
		dir, damaged := t.TempDir(), bytes.Clone(whole)
		damaged[at+40] ^= 0xff
		s.must(errors.Join(os.CopyFS(dir, os.DirFS(image)), os.WriteFile(filepath.Join(dir, first), damaged, 0o600)))
		salvaged, err := backup.Salvage(t.Context(), dir, true, backup.Options{})
		s.must(err)
		// A broker that was idle for a while has written a block without records.
		if len(salvaged.Records) > 0 {
			losses++
			querySalvaged(t, dir, ids, s.node.Log().End().Record)
		}
	}
	require.Greater(t, losses, 10)
}

func querySalvaged(t *testing.T, dir string, ids []string, last uint64) {
	var notes strings.Builder
	ctx, options := t.Context(), replay.Options{Progress: func(p replay.Progress) { notes.WriteString(p.Note) }}
	h, err := replay.Open(dir, options)
	require.NoError(t, err)
	defer h.Close()
	lost := events(t, h, replay.Filter{Types: []replay.Type{replay.Lost}})
	assert.Equal(t, len(lost) > 0, strings.Contains(notes.String(), "lost to damage"))

	state, err := h.State(ctx, replay.Scope{})
	require.NoError(t, err)
	queued := map[string][]replay.Copy{}
	for _, q := range state.Queues {
		require.NoError(t, h.Messages(ctx, replay.Scope{VHost: q.VHost, Queue: q.Name}, func(m replay.Message) error {
			queued[m.MessageID] = append(queued[m.MessageID], replay.Copy{VHost: q.VHost, Queue: q.Name, Message: m})
			return nil
		}))
	}
	var published uint64
	for _, id := range ids {
		var all []replay.Event
		notes.Reset()
		copies, err := h.Trace(ctx, replay.Selector{MessageID: id}, func(e replay.Event) error {
			all = append(all, e)
			return nil
		})
		if err != nil {
			require.ErrorContains(t, err, "what a salvage has kept")
			continue
		}
		published++
		assert.Equal(t, queued[id], copies, "%s after losing %v", id, lost)
		if len(lost) > 0 && all[0].Record < lost[0].Record && len(copies) > 0 {
			assert.Contains(t, notes.String(), "lost to damage", id)
		}
	}

	p, err := h.Postmortem(ctx, replay.When{})
	require.NoError(t, err)
	assert.Equal(t, []uint64{last, state.Record}, []uint64{p.Record, p.Salvage})

	// The vhost that a salvage makes up has no exchange, and nothing to replay to.
	if state.Queues[0].VHost == "/" {
		plan, err := republish.PlanStopped(ctx, dir, republish.Request{Queue: "last"}, options)
		require.NoError(t, err)
		assert.Equal(t, published, plan.Selected, "after losing %v", lost)
	}
}
