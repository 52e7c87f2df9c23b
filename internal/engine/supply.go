package engine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/processors"
	"github.com/spoormq/spoor/wal"
)

const (
	// maxSupply bounds the bytes of one round of payloads.
	maxSupply = 16 << 20
	// A round has a reader for every readerShare of its messages, up to maxReaders, unless a body is larger than maxSharedBody: each
	// reader keeps one in memory.
	readerShare   = 64
	maxReaders    = 8
	maxSharedBody = 64 << 10
	// A round is bound by the disk if more than one in diskBoundShare of its reads waits for it.
	diskBoundShare = 32
	// readRetry is the wait after a read that failed without showing damage.
	readRetry = time.Second
)

// supplyPayloads reads the payloads that the broker wants, so that it never waits for one.
func (e *Engine) supplyPayloads(ctx context.Context) error {
	if err := e.waitForRoom(ctx); err != nil {
		return err
	}
	unread, err := e.Supply()
	if err != nil || unread == nil {
		return err
	}
	e.logger.Error("cannot read a message from the log; will try again", "error", unread)
	return notify.Sleep(ctx, readRetry)
}

// Supply gives the broker one round of the payloads that it wants. unread is why one of them could not be read, unless it is
// damaged: the broker then parks its message.
func (e *Engine) Supply() (unread, err error) {
	e.mu.Lock()
	wanted, largest := e.broker.Wanted(), e.broker.LargestWanted()
	e.mu.Unlock()

	readers := 1
	if !e.config.Manual && largest <= maxSharedBody {
		readers = readerCount(len(wanted), processors.Count(), e.diskBound.Load())
	}
	log := e.store.Reader()
	waitsBefore := log.DiskWaits()
	shares, errs := make([]map[record.Number][]byte, readers), make([]error, readers)
	read := func(i int) {
		shares[i], errs[i] = e.readHeads(wanted[i*len(wanted)/readers:(i+1)*len(wanted)/readers], maxSupply/readers)
	}
	var others sync.WaitGroup
	for i := 1; i < readers; i++ {
		others.Go(func() { read(i) })
	}
	read(0)
	others.Wait()
	if len(wanted) >= readerShare {
		e.diskBound.Store(log.DiskWaits()-waitsBefore > uint64(len(wanted)/diskBoundShare))
	}
	for _, share := range shares[1:] {
		maps.Copy(shares[0], share)
	}
	_, err = e.stepWithDamage(func() { e.broker.Supply(shares[0]) })
	return cmp.Or(errs...), err
}

// readerCount returns how many goroutines read a round. Messages that fall due together may lie anywhere in the log, and several
// readers overlap their waits for the disk. Without such waits, more readers than cores would keep the connections from running,
// and consumers would fall so far behind that each payload had to be read again for its delivery.
func readerCount(messages, cores int, diskBound bool) int {
	readers := min(max(messages/readerShare, 1), maxReaders)
	if diskBound {
		return readers
	}
	return min(readers, cores)
}

// readHeads returns the messages' payloads without their bodies, and their overlays. It leaves out damaged messages, and stops at
// any other error or once it has more than limit bytes.
func (e *Engine) readHeads(wanted []broker.Stored, limit int) (map[record.Number][]byte, error) {
	payloads := make(map[record.Number][]byte, len(wanted))
	for _, w := range wanted {
		head, err := e.Payload(w.Message)
		if err == nil {
			head, err = message.WithoutBody(head)
		}
		var overlay []byte
		if err == nil && w.Overlay != 0 {
			overlay, err = e.Payload(w.Overlay)
		}
		if errors.Is(err, wal.ErrDamaged) {
			continue
		} else if err != nil {
			return payloads, err
		}
		if payloads[w.Message] = head; w.Overlay != 0 {
			payloads[w.Overlay] = overlay
		}
		if limit -= len(head) + len(overlay); limit < 0 {
			break
		}
	}
	return payloads, nil
}
