package engine

import (
	"context"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/resource/memory"
)

// Two things bound what is unsynced. A client's commands reserve room before they queue for the lock, which makes the waiting
// fair. That is only an estimate, since a commit, an ack or a close can add far more than its own size. So no step at all
// begins while the log is overfull or the gate is full, and a block never contains more than twice the room plus one step.

const (
	// commandSize is what a command reserves besides its payload, for its records and its events.
	commandSize = 256
	// maxGate limits the events at the gate. At eventSize each, they may take a quarter of the memory for unsynced blocks.
	maxGate   = 1 << 17
	eventSize = 256
)

func gateLimit(budget *memory.Budget) int {
	return max(1, min(maxGate, budget.Size(memory.Unsynced)/4/eventSize))
}

// reserve waits for room for the first n commands. Commands that only settle deliveries do not wait,
// since deliveries bound their number, and they make room.
func (e *Engine) reserve(ctx context.Context, commands []command.Command) (n int, release func(), err error) {
	if onlySettle(commands) {
		return len(commands), func() {}, nil
	}
	if err := e.waitForCheckpoint(ctx, index.CheckpointLagFull); err != nil {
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
		if _, full := e.gate.full(); !full && !e.log.Overfull() {
			return
		}
		e.mu.Unlock()
		err := e.waitForLog(e.working)
		if e.mu.Lock(); err != nil {
			return
		}
	}
}

// waitForRoom is for callers that add to the log and the index without a reservation.
func (e *Engine) waitForRoom(ctx context.Context) error {
	if err := e.waitForCheckpoint(ctx, index.CheckpointLagFull); err != nil {
		return err
	}
	return e.waitForLog(ctx)
}

func (e *Engine) waitForLog(ctx context.Context) error {
	if last, full := e.gate.full(); full {
		if _, err := e.log.Commit(ctx, uint64(last)); err != nil {
			return err
		}
	}
	return e.log.WaitForRoom(ctx)
}
