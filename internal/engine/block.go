package engine

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/command"
)

// blocking has the reasons why publishers have to wait.
type blocking struct {
	// now is nil while there are none.
	now atomic.Pointer[blockade]

	mu      sync.Mutex
	reasons map[string]string // by cause
}

// A blockade lasts until the reasons change.
type blockade struct {
	reason string
	over   chan struct{}
}

// Block holds up each connection at its next publish, until every cause has
// been unblocked. Connections that only consume carry on, and make room.
func (e *Engine) Block(cause, reason string) {
	e.blocking.change(func(reasons map[string]string) { reasons[cause] = reason })
}

// Unblock ends one cause of blocking, if it holds.
func (e *Engine) Unblock(cause string) {
	e.blocking.change(func(reasons map[string]string) { delete(reasons, cause) })
}

// Blocked returns why publishers are blocked, or "".
func (e *Engine) Blocked() string {
	if b := e.blocking.now.Load(); b != nil {
		return b.reason
	}
	return ""
}

func (b *blocking) change(edit func(reasons map[string]string)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.reasons == nil {
		b.reasons = map[string]string{}
	}
	edit(b.reasons)
	var next *blockade
	if len(b.reasons) > 0 {
		next = &blockade{strings.Join(slices.Sorted(maps.Values(b.reasons)), "; "), make(chan struct{})}
	}
	if last := b.now.Swap(next); last != nil {
		close(last.over)
	}
}

// WaitToPublish returns once publishers are not blocked and the disk is not behind.
func (e *Engine) WaitToPublish(ctx context.Context) error {
	if err := e.waitForUnblock(ctx); err != nil {
		return err
	}
	return e.waitForRoom(ctx)
}

func (e *Engine) waitForUnblock(ctx context.Context) error {
	for b := e.blocking.now.Load(); b != nil; b = e.blocking.now.Load() {
		select {
		case <-b.over:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// AwaitUnblocked implements amqp.Engine.
func (e *Engine) AwaitUnblocked(ctx context.Context, c *broker.Connection) error {
	reason := e.Blocked()
	if reason == "" {
		return nil
	}
	_, err := e.step(func() { e.broker.SetBlocked(c, reason) })
	if err == nil {
		err = e.waitForUnblock(ctx)
	}
	if err == nil {
		_, err = e.step(func() { e.broker.SetBlocked(c, "") })
	}
	return unlessDismissed(err)
}

// waitOutBlockade carries out the commands before the first publish, waits
// until publishing is allowed again, and returns the rest.
func (e *Engine) waitOutBlockade(ctx context.Context, c *broker.Connection, commands []command.Command) ([]command.Command, error) {
	i := slices.IndexFunc(commands, func(c command.Command) bool { return c.Message() != nil })
	if i < 0 {
		return commands, nil
	}
	err := e.handle(ctx, c, commands[:i])
	if err == nil {
		err = e.AwaitUnblocked(ctx, c)
	}
	return commands[i:], err
}
