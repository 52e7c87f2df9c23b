package retention

import "fmt"

// Stuck returns why publishers are blocked with no end in sight, or "": they wait for room, and
// the work that makes room is failing. A disk that is too full for that work is no such case, since consumers still make room.
func (k *Keeper) Stuck() string {
	failure := k.failure.Load()
	if failure == nil || *failure == nil || k.node.Follows() || !k.gauge.cramped() || k.checkRoom() != nil {
		return ""
	}
	return fmt.Sprintf("publishers are blocked, and retention is failing: %s; the broker's log has the error", k.node.Blocked())
}
