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
	"github.com/spoormq/spoor/internal/notify"
)

// blocking has the reasons why publishers have to wait.
type blocking struct {
	// reason joins them, and is nil while there are none.
	reason  atomic.Pointer[string]
	changed notify.Broadcast

	mu      sync.Mutex
	reasons map[string]string // by cause
}

// Block pauses each connection at its next publish, until every cause has been unblocked. Connections
// that only consume carry on, and so make room.
func (e *Engine) Block(cause, reason string) {
	e.blocking.change(func(reasons map[string]string) { reasons[cause] = reason })
}

// Unblock ends one cause of blocking, if it is in force.
func (e *Engine) Unblock(cause string) {
	e.blocking.change(func(reasons map[string]string) { delete(reasons, cause) })
}

// unblockAll is for a change of role, before which the caller of Block has been stopped.
func (e *Engine) unblockAll() { e.blocking.change(func(reasons map[string]string) { clear(reasons) }) }

// Blocked returns why publishers are blocked, or "".
func (e *Engine) Blocked() string {
	if reason := e.blocking.reason.Load(); reason != nil {
		return *reason
	}
	return ""
}

func (b *blocking) change(edit func(reasons map[string]string)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	edit(b.reasons)
	var reason *string
	if len(b.reasons) > 0 {
		reason = new(strings.Join(slices.Sorted(maps.Values(b.reasons)), "; "))
	}
	b.reason.Store(reason)
	b.changed.Notify()
}

// WaitToPublish returns once publishers are not blocked and the disk is not behind.
func (e *Engine) WaitToPublish(ctx context.Context) error {
	if err := e.waitForUnblock(ctx); err != nil {
		return err
	}
	return e.waitForRoom(ctx)
}

func (e *Engine) waitForUnblock(ctx context.Context) error {
	if e.blocking.changed.WaitUntil(ctx, func() bool { return e.Blocked() == "" }) != nil {
		return context.Cause(ctx)
	}
	return nil
}

// AwaitUnblocked returns once publishers are not blocked. If they are, it notifies the client before and after.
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
	return unlessClosing(err)
}

// handleUntilBlocked handles the commands before the first publish, waits until publishing is allowed again, and returns the rest.
func (e *Engine) handleUntilBlocked(ctx context.Context, c *broker.Connection, commands []command.Command) ([]command.Command, error) {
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
