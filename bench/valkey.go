package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/bench/payload"
)

// valkeyProtocol makes each queue a stream with a consumer group. A fan-out is one stream with a group for each queue.
// An entry has one field, the body.
type valkeyProtocol struct{ Target }

func (p valkeyProtocol) dial(ctx context.Context) (*client.Valkey, error) {
	return client.DialValkey(ctx, p.URL, p.patience())
}

// stream and group name a queue in Valkey. Streams that are read in one command need groups of the same name.
func (t *Topology) stream(queue int) string {
	if t.exchange != "" {
		return t.exchange
	}
	return t.Queues[queue]
}

func (t *Topology) group(queue int) string {
	if t.exchange != "" {
		return strconv.Itoa(queue)
	}
	return "g"
}

func (t *Topology) createGroup(queue int) []string {
	return []string{"XGROUP", "CREATE", t.stream(queue), t.group(queue), "0", "MKSTREAM"}
}

func (p valkeyProtocol) declare(ctx context.Context, t *Topology, _ string) error {
	if t.external || t.variant.Schedule.Hold != "" || t.variant.Deduplicate || t.variant.Reply {
		return ErrNoEquivalent
	}
	c, err := p.dial(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	for t.declared = 0; t.declared < len(t.Queues); t.declared++ {
		if _, err := c.Do(t.createGroup(t.declared)...); err != nil {
			return err
		}
	}
	return nil
}

func (p valkeyProtocol) remove(ctx context.Context, t *Topology) (left []int, err error) {
	c, err := p.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	del := []string{"DEL", t.prefix}
	for queue := range t.declared {
		n, err := unreadEntries(c, t.stream(queue), t.group(queue))
		if err != nil {
			return left, err
		}
		left, del = append(left, n), append(del, t.stream(queue))
	}
	_, err = c.Do(del...)
	return left, err
}

// unreadEntries returns how many of a stream's entries a group has not read, or has not acked.
func unreadEntries(c *client.Valkey, stream, group string) (int, error) {
	reply, err := c.Do("XINFO", "GROUPS", stream)
	if err != nil {
		return 0, err
	}
	groups, _ := reply.([]any)
	for _, g := range groups {
		pairs, _ := g.([]any)
		fields := map[string]any{}
		for ; len(pairs) >= 2; pairs = pairs[2:] {
			fields[fmt.Sprint(pairs[0])] = pairs[1]
		}
		pending, _ := fields["pending"].(int)
		if lag, known := fields["lag"].(int); known && fields["name"] == group {
			return lag + pending, nil
		}
	}
	return 0, fmt.Errorf("the broker does not report the lag of group %s of stream %s", group, stream)
}

// valkeyPublisher takes the reply to an XADD as the confirm, since under appendfsync always that follows the sync.
type valkeyPublisher struct {
	*Load
	*client.Valkey

	// Used by the sending goroutine.
	bodies      payload.Stamper
	adds        [][]byte // each stream's XADD, up to the body
	uncommitted int

	// Used by the receiving goroutine.
	confirmed uint64
}

var (
	valkeyMulti = client.AppendCommand(nil, 0, "MULTI")
	valkeyExec  = client.AppendCommand(nil, 0, "EXEC")
)

func (p valkeyProtocol) dialPublisher(ctx context.Context, l *Load) (publisherConn, error) {
	c, err := p.dial(ctx)
	if err != nil {
		return nil, err
	}
	publisher := &valkeyPublisher{Load: l, Valkey: c, bodies: payload.Stamper{Pool: l.pool}}
	for queue := range l.Queues / l.copies() {
		publisher.adds = append(publisher.adds, client.BeginWord(client.AppendCommand(nil, 1, "XADD", l.Topology.stream(queue), "*", "b"), l.Size))
	}
	return publisher, nil
}

func (p *valkeyPublisher) appendMessage(out []byte, n int, st payload.Stamp) []byte {
	if p.Transactions {
		if p.uncommitted++; p.uncommitted == 1 {
			out = append(out, valkeyMulti...)
		}
	}
	return client.EndWord(p.bodies.AppendBody(append(out, p.adds[n%len(p.adds)]...), n, st))
}

func (p *valkeyPublisher) appendCommit(out []byte) []byte { return append(out, valkeyExec...) }

func (p *valkeyPublisher) send(out []byte) error {
	if p.variant.Redeclare {
		_, err := p.Do(p.Topology.createGroup(0)...)
		if reply, _ := errors.AsType[client.ValkeyError](err); err != nil && !strings.HasPrefix(string(reply), "BUSYGROUP") {
			return err
		}
	}
	return p.Write(out)
}

// readConfirm answers all the messages whose replies came in one read.
func (p *valkeyPublisher) readConfirm() (confirm, error) {
	if p.Transactions {
		return p.readCommit()
	}
	for more := true; more; more = p.Buffered() {
		if _, err := p.ReadString(); err != nil {
			return confirm{}, err
		}
		p.confirmed++
	}
	return confirm{tag: p.confirmed, multiple: true}, nil
}

func (p *valkeyPublisher) readCommit() (confirm, error) {
	for range 1 + p.uncommitted { // MULTI's OK, and each XADD's QUEUED
		if err := p.ReadStatus(); err != nil {
			return confirm{}, err
		}
	}
	if err := expectArray(p.Valkey, p.uncommitted); err != nil {
		return confirm{}, err
	}
	for ; p.uncommitted > 0; p.uncommitted-- {
		if _, err := p.ReadString(); err != nil {
			return confirm{}, err
		}
		p.confirmed++
	}
	return confirm{tag: p.confirmed, multiple: true}, nil
}

func (p *valkeyPublisher) stopReading() { p.Abort() }

func expectArray(c *client.Valkey, want int) error {
	n, err := c.ReadArray()
	if err == nil && n != want {
		err = fmt.Errorf("the broker sent an array of %d items where one of %d belongs", n, want)
	}
	return err
}

// valkeyConsumer reads up to the prefetch from each of its streams with one XREADGROUP. It acks each stream's entries
// with one XACK, in the same write as the next XREADGROUP, so that a batch waits for one sync.
type valkeyConsumer struct {
	*consumer
	*client.Valkey
	streams   map[string]int
	read      []byte
	cancelled atomic.Bool

	out    []byte
	acking []int // how many entries each XACK in out has
}

// valkeyBlock is how many milliseconds a read waits for an entry, which is how long a cancel may take.
const valkeyBlock = "50"

func (p valkeyProtocol) dialConsumer(ctx context.Context, base *consumer) (_ consumerConn, err error) {
	c := &valkeyConsumer{consumer: base, streams: map[string]int{}}
	if c.FanOut && len(c.queues) > 1 {
		return nil, fmt.Errorf("%w: a connection to Valkey can wait on only one group, so a fan-out needs a consumer for each queue", ErrNoEquivalent)
	}
	count := c.Prefetch // to Valkey too, 0 is no limit
	if c.variant.Get {
		count = 1
	}
	read := []string{"XREADGROUP", "GROUP", c.Topology.group(c.queues[0]), "c", "COUNT", strconv.Itoa(count), "BLOCK", valkeyBlock, "STREAMS"}
	for _, queue := range c.queues {
		c.streams[c.Topology.stream(queue)] = queue
		read = append(read, c.Topology.stream(queue))
	}
	c.read = client.AppendCommand(nil, 0, append(read, slices.Repeat([]string{">"}, len(c.queues))...)...)
	if c.Valkey, err = p.dial(ctx); err != nil {
		return nil, err
	}
	c.ReadRate = c.variant.ReadRate
	return c, nil
}

func (c *valkeyConsumer) run() error {
	for {
		last := c.cancelled.Load()
		if err := c.flush(); err != nil {
			return err
		}
		streams, err := c.ReadArray()
		if err != nil || streams <= 0 && last {
			return err
		}
		for range streams {
			if err := c.receiveStream(); err != nil {
				return err
			}
		}
	}
}

// flush sends the acks and the next read, and checks the answers to the acks.
func (c *valkeyConsumer) flush() error {
	c.out = append(c.out, c.read...)
	if err := c.Write(c.out); err != nil {
		return err
	}
	c.acked()
	for _, want := range c.acking {
		if n, err := c.ReadInteger(); err != nil {
			return err
		} else if n != want {
			return fmt.Errorf("the broker accepted %d of %d acks", n, want)
		}
	}
	c.out, c.acking = c.out[:0], c.acking[:0]
	return nil
}

// receiveStream reads a stream's name and its entries, and encodes their XACK.
func (c *valkeyConsumer) receiveStream() error {
	if err := expectArray(c.Valkey, 2); err != nil {
		return err
	}
	name, err := c.ReadString()
	if err != nil {
		return err
	}
	queue, known := c.streams[string(name)]
	if !known {
		return fmt.Errorf("the broker delivered from the unknown stream %q", name)
	}
	entries, err := c.ReadArray()
	if err != nil || entries <= 0 {
		return err
	}
	c.out = client.AppendCommand(c.out, entries, "XACK", c.Topology.stream(queue), c.Topology.group(queue))
	c.acking = append(c.acking, entries)
	for range entries {
		if err := c.receiveEntry(queue); err != nil {
			return err
		}
	}
	return nil
}

// receiveEntry reads an id, and then one field's name and value.
func (c *valkeyConsumer) receiveEntry(queue int) error {
	if err := expectArray(c.Valkey, 2); err != nil {
		return err
	}
	id, err := c.ReadString()
	if err != nil {
		return err
	}
	c.out = client.AppendWord(c.out, id)
	if err := expectArray(c.Valkey, 2); err != nil {
		return err
	}
	name, err := c.ReadString()
	if err != nil {
		return err
	}
	named := string(name) == "b"
	body, err := c.ReadString()
	if err != nil {
		return err
	}
	st, intact := c.bodies.Check(body)
	return c.record(queue, st, intact && named, c.LastRead())
}

func (c *valkeyConsumer) cancel() error {
	c.cancelled.Store(true)
	return c.Socket.SetDeadline(time.Now().Add(c.Timeout))
}
