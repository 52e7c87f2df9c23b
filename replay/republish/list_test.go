package republish

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/replay"
)

func TestAnErasureDoesNotWaitForAPlan(t *testing.T) {
	r := newRig(t)
	ids := r.fill("orders", 3, nil)
	r.fill("others", 1, nil)
	r.drain("orders")
	r.drain("others")
	r.declare("again", nil)
	// execute has the first message of a queue erased once the plan is made, and before it is listed.
	execute := func(erased string) (*Plan, error) {
		victims, err := r.Plan(t.Context(), Request{Filter: publishedTo(erased), Queue: "again", Again: true}, replay.Options{})
		require.NoError(t, err)
		l, err := newLister(t.Context(), r.engine)
		require.NoError(t, err)
		defer l.close()
		request := Request{Name: erased, Filter: publishedTo("orders"), Queue: "again", Again: true}
		return r.withPlan(t.Context(), request, replay.Options{}, func(p *planner) error {
			report, err := retention.New(r.engine, retention.Options{}).Erase(t.Context(), retention.EraseRequest{Messages: []uint64{victims.First[0].Message}, Execute: true})
			require.NoError(t, err)
			require.EqualValues(t, 0, report.Queued)
			return r.startJob(t.Context(), p, l)
		})
	}
	plan, err := execute("others")
	require.NoError(t, err)
	r.ends(plan, Finished)
	requireBodies(t, r.drain("again"), ids...)

	_, err = execute("orders")
	require.ErrorContains(t, err, "was removed while the plan was made")
	require.Zero(t, r.depth("again"))
	r.verify()
}
