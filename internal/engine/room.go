package engine

import (
	"context"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/resource/memory"
)

// Two things bound what is unsynced. A client's commands reserve room before they queue for
// the lock, which is what makes the waiting fair. That is only an estimate, since a commit, an ack
// or a close can add far more than its frame. So no step at all begins while the log is overfull or
// the gate is crowded, and a block never holds more than twice the room and one step.

const (
	// commandSize is what a command reserves besides its payload, for its records and its effects.
	commandSize = 256
	// maxGate bounds the effects at the gate, which may take a quarter of what is for unsynced blocks at effectSize each.
	maxGate    = 1 << 17
	effectSize = 256
)

func gateLimit(budget *memory.Budget) int {
	return max(1, min(maxGate, budget.Size(memory.Unsynced)/4/effectSize))
}

// reserve waits for room for the first of the commands, and returns how many that is. Those
// that only settle deliveries do not wait, since they bound themselves and make room.
func (e *Engine) reserve(ctx context.Context, commands []command.Command) (n int, release func(), err error) {
	if onlySettle(commands) {
		return len(commands), func() {}, nil
	}
	if err := e.waitForCheckpoint(ctx, index.BacklogFull); err != nil {
		return 0, nil, err
	}
	size := 0
	for ; n < len(commands) && size <= e.log.Room()/2; n++ {
		if size += commandSize; commands[n].Message() != nil {
			size += len(commands[n].Message().Payload)
		}
	}
	reserved, err := e.log.Reserve(ctx, size)
	if err != nil {
		return 0, nil, err
	}
	return n, reserved.Release, nil
}

func onlySettle(commands []command.Command) bool {
	for i := range commands {
		if _, settles := commands[i].Op.(*command.Settle); !settles {
			return false
		}
	}
	return true
}

// lockForStep takes the lock at a moment when there is room for a step, or when none will come.
func (e *Engine) lockForStep() {
	for e.mu.Lock(); !e.Follows(); {
		if _, crowded := e.gate.crowded(); !crowded && !e.log.Overfull() {
			return
		}
		e.mu.Unlock()
		err := e.waitForLog(e.working)
		if e.mu.Lock(); err != nil {
			return
		}
	}
}

// waitForRoom is for those who add to the log and to the index without a reservation.
func (e *Engine) waitForRoom(ctx context.Context) error {
	if err := e.waitForCheckpoint(ctx, index.BacklogFull); err != nil {
		return err
	}
	return e.waitForLog(ctx)
}

func (e *Engine) waitForLog(ctx context.Context) error {
	if last, crowded := e.gate.crowded(); crowded {
		if _, err := e.log.Commit(ctx, uint64(last)); err != nil {
			return err
		}
	}
	return e.log.WaitForRoom(ctx)
}
