package replay_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
)

// A flow is all that is connected to a message by explicit links, and by the inferred ones that no id overrules.
func TestAFlowIsWhatItsLinksConnect(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	const messages = 90
	sometimes := func(oneIn, of int) int { return (1 + random.IntN(of)) * min(1, random.IntN(oneIn)/(oneIn-1)) }
	id := func(n int) string { return map[bool]string{true: fmt.Sprint(n)}[n > 0] }
	var all []*record.Publish
	var records []record.Record
	for i := range messages {
		p := &record.Publish{MessageID: id(sometimes(2, 80)), CorrelationID: id(sometimes(4, 80))}
		if p.Trace.ID[0] = byte(sometimes(4, 20)); i > 0 {
			if p.CopyOf = record.Number(sometimes(12, i)); p.CopyOf == 0 {
				p.Holding = record.Number(sometimes(3, i))
			}
		}
		all, records = append(all, p), append(records, p)
	}

	group := make([]int, messages)
	join := func(a, b int) {
		for i, from := 0, group[a]; i < messages; i++ {
			if group[i] == from {
				group[i] = group[b]
			}
		}
	}
	for i := range group {
		group[i] = i
	}
	same := func(a, b string) bool { return a != "" && a == b }
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	for i, p := range all {
		explicit := false
		for j, q := range all {
			if same(p.Trace.ID.String(), q.Trace.ID.String()) || same(p.CorrelationID, q.CorrelationID) || same(p.CorrelationID, q.MessageID) || int(p.CopyOf) == j+1 {
				join(i, j)
				explicit = explicit || j < i
			}
		}
		if j := int(p.Holding) - 1; j >= 0 && !explicit && !differ(p.Trace.ID.String(), all[j].Trace.ID.String()) && !differ(p.CorrelationID, all[j].CorrelationID) {
			join(i, j)
		}
	}

	h, trees := open(t, writeLog(t, records...)), map[int][]replay.FlowMessage{}
	for i := range all {
		var tree []replay.FlowMessage
		var got, want []uint64
		require.NoError(t, h.Flow(t.Context(), replay.FlowQuery{Selector: replay.Selector{Message: uint64(i + 1)}}, func(m replay.FlowMessage) error {
			tree, got = append(tree, m), append(got, m.Message)
			return nil
		}))
		for j := range all {
			if group[j] == group[i] {
				want = append(want, uint64(j+1))
			}
		}
		require.Equal(t, want, slices.Sorted(slices.Values(got)), "from message %d", i+1)
		if trees[group[i]] == nil {
			trees[group[i]] = tree
		}
		require.Equal(t, trees[group[i]], tree, "from message %d", i+1)
	}
}
