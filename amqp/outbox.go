package amqp

import (
	"context"
	"slices"
	"sync"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/notify"
)

// maxOutbox is how many effects may wait before the connection's own commands
// do. Credit keeps deliveries well below it, so it stops only a client that
// asks and asks and does not read the answers.
const maxOutbox = 4 * broker.CreditWindow / 512

// fewEffects takes its place, and maxBatch's, while the server is congested.
const fewEffects = 16

// An outbox has the effects that are durable and not yet sent. It has at most one
// sender, and none while it is idle: the next post starts another.
type outbox struct {
	// filled and emptied each hold at most one signal.
	filled, emptied chan struct{}
	budget          *budget

	mu sync.Mutex
	// startSender is nil until the outbox is opened, and again once it is closed.
	startSender func()
	// attended means that a sender is running, or that one has failed.
	attended bool
	closed   bool

	batches [][]broker.Effect
	count   int
	// taken has those that the sender is working on.
	taken [][]broker.Effect
	// unsent counts them all, as a part of the budget's.
	unsent int
}

func newOutbox(b *budget) outbox {
	return outbox{budget: b, filled: make(chan struct{}, 1), emptied: make(chan struct{}, 1)}
}

// open has startSender called whenever a sender is needed, from now until close.
func (o *outbox) open(startSender func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.startSender, o.attended = startSender, true
	startSender()
}

func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.startSender, o.closed = nil, true
	o.account(0)
}

func (o *outbox) account(unsent int) {
	if o.closed {
		unsent = 0
	}
	o.budget.unsent.Add(int64(unsent - o.unsent))
	o.unsent = unsent
}

// hoards reports whether it has many effects while there are far too many in all. Congestion
// holds back deliveries and commands, but not direct replies, which have no queue to wait in.
func (o *outbox) hoards() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.unsent > 4*fewEffects && o.budget.unsent.Load() > 3*o.budget.maxUnsent
}

// Post implements broker.Outbox.
func (o *outbox) Post(effects []broker.Effect) {
	o.mu.Lock()
	o.batches = append(o.batches, effects)
	o.count += len(effects)
	o.account(o.unsent + len(effects))
	if !o.attended && o.startSender != nil {
		o.attended = true
		o.startSender()
	}
	o.mu.Unlock()
	notify.Signal(o.filled)
}

// leave reports whether the sender may end, which it then must.
func (o *outbox) leave() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.attended = o.count > 0; !o.attended {
		o.batches = nil
	}
	return !o.attended
}

// take returns all that has been posted, and keeps spare for what comes next.
func (o *outbox) take(spare [][]broker.Effect) [][]broker.Effect {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.count >= fewEffects {
		notify.Signal(o.emptied)
	}
	o.taken, o.batches, o.count = o.batches, spare[:0], 0
	return o.taken
}

// sent forgets what was taken last.
func (o *outbox) sent() {
	o.mu.Lock()
	defer o.mu.Unlock()
	clear(o.taken)
	o.taken = nil
	o.account(o.count)
}

// Unsent visits the effects that connections have been posted and may not have written yet.
func (s *Server) Unsent(visit func([]broker.Effect)) {
	for key := range s.outboxes.Range {
		o := key.(*outbox)
		o.mu.Lock()
		for _, effects := range slices.Concat(o.taken, o.batches) {
			visit(effects)
		}
		o.mu.Unlock()
	}
}

// Dismiss sends each connection a connection.close, after what it has been posted.
// It is for a broker that can log nothing more, so it may say nothing of the state.
func (s *Server) Dismiss(why *wire.Error) {
	for key := range s.outboxes.Range {
		key.(*outbox).Post([]broker.Effect{{Method: (*wire.ConnectionClose)(why)}})
	}
}

func (o *outbox) waitForRoom(ctx context.Context) error {
	for {
		o.mu.Lock()
		full := o.count >= maxOutbox || o.count >= fewEffects && o.budget.congested()
		o.mu.Unlock()
		if !full {
			return nil
		}
		select {
		case <-o.emptied:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
