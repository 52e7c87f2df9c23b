package replay

import (
	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
)

// parkDamaged mirrors what index's Apply does to the copies. A copy keeps its Due or its Reason only if it will return to that
// state.
func (t *tracer) parkDamaged(r *record.Park) {
	for _, it := range r.Items {
		if u := &r.Unsent; it.AutoAck && t.only[it.Message] {
			t.put(it.Queue, stateReady, index.Entry{
				Position: it.Position, Message: it.Message, Attempts: it.Attempts, Deadline: u.Deadline, Size: u.Size, Transient: u.Transient,
			})
		}
		if c := t.containers[it.Queue][it.Position]; c != nil {
			if c.state != stateDying {
				c.Reason = 0
			}
			c.state, c.Due = stateDamaged, it.Due
		}
	}
}

func (t *tracer) unparkRepaired(items record.Items) {
	for _, it := range items {
		switch c := t.containers[it.Queue][it.Position]; {
		case c == nil || c.state != stateDamaged:
		case t.subject(it.Queue).queue == "":
			c.state = stateDelayed
		case c.Reason != 0:
			c.state = stateDying
		default:
			c.state = choose(c.Due != 0, stateWaiting, stateReady)
		}
	}
}
