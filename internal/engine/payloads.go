package engine

import (
	"context"
	"errors"
	"time"

	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

const (
	// maxSupply bounds the bytes of one round of payloads.
	maxSupply = 16 << 20
	// readRetry is the wait after a read that failed without showing damage.
	readRetry = time.Second
)

// supplyPayloads reads the payloads that the broker wants, so that it never waits for one.
func (e *Engine) supplyPayloads(ctx context.Context) error {
	for {
		select {
		case <-e.payloadsWanted:
		case <-ctx.Done():
			return nil
		}
		if err := e.waitForRoom(ctx); err != nil {
			return err
		}
		unread, err := e.supplyOnce()
		if err != nil {
			return err
		}
		if unread != nil {
			e.logger.Error("cannot read a message from the log; will try again", "error", unread)
			select {
			case <-time.After(readRetry):
			case <-ctx.Done():
			}
		}
	}
}

// supplyOnce supplies one round of payloads. The first unreadable payload ends the round, unless it is
// damaged: the broker then parks its message.
func (e *Engine) supplyOnce() (unread, err error) {
	e.mu.Lock()
	wanted := e.broker.Wanted()
	e.mu.Unlock()

	payloads, size := map[record.Number][]byte{}, 0
	for _, w := range wanted {
		var head []byte
		if head, unread = e.Payload(w.Message); unread == nil {
			head, unread = message.Head(head)
		}
		if unread == nil && w.Overlay != 0 {
			payloads[w.Overlay], unread = e.Payload(w.Overlay)
		}
		if unread != nil {
			if delete(payloads, w.Overlay); !errors.Is(unread, wal.ErrDamaged) {
				break
			}
			unread = nil
			continue
		}
		payloads[w.Message] = head
		if size += len(head) + len(payloads[w.Overlay]); size > maxSupply {
			break
		}
	}
	_, err = e.stepWithDamage(func() { e.broker.Supply(payloads) })
	return unread, err
}
