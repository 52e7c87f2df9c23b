package record

// Tag is a delivery tag, or in a Confirm the publisher's sequence number.
type Tag uint64

// Position orders the entries of a queue: the lowest is delivered first. It combines the priority and the number of the record that
// enqueued the entry, so it is never reused, and a requeued entry gets its old position back. In a stream it is the offset
// instead.
type Position uint64

const priorityShift = 56

// PositionOf returns the position of the entry that record n enqueues at a priority.
func PositionOf(priority uint8, n Number) Position {
	return Position(^priority)<<priorityShift | Position(n)
}

// Priority returns the entry's priority.
func (p Position) Priority() uint8 { return ^uint8(p >> priorityShift) }

// EnqueuedBy returns the record that put the entry into its queue.
func (p Position) EnqueuedBy() Number { return Number(p & (1<<priorityShift - 1)) }

func (p *Position) fields(c *codec, message Number) {
	priority, enqueuedBy := p.Priority(), p.EnqueuedBy()
	number(c, &priority)
	delta(c, &enqueuedBy, message)
	if c.reading {
		*p = PositionOf(priority, enqueuedBy)
	}
}

// MaxItems is the most messages that one record covers.
const MaxItems = 4096

// Item is one message in a record that covers several. Fields that do not
// apply are zero.
type Item struct {
	Message Number
	// Queue and Position name the entry.
	Queue    Number
	Position Position
	// Channel and Tag name the delivery, if the entry is or becomes Unacked.
	Channel Number
	Tag     Tag
	// Consumer is 0 for basic.get.
	Consumer Number
	// Attempts counts the entry's earlier deliveries.
	Attempts uint32
	// AutoAck means that the delivery is also its ack.
	AutoAck bool
	// Stream means that the queue is a stream, and Position the entry's offset.
	Stream bool
	// Due is when a delayed retry is due.
	Due Time
}

// Items are the messages that a record covers, in order. A record that embeds them needs no refs method of its own.
type Items []Item

func (items *Items) refs() Refs { return Refs{Items: *items} }

// fields stores each item as its differences from the one before, so that a
// message in a run costs two bytes.
func (items *Items) fields(c *codec) {
	list(c, (*[]Item)(items))
	last := &Item{}
	for i := range *items {
		(*items)[i].fields(c, last)
		last = &(*items)[i]
	}
}

func (it *Item) fields(c *codec, last *Item) {
	if c.reading {
		*it = *last
	}
	delta(c, &it.Message, last.Message)
	position, tag := last.Position+Position(it.Message-last.Message), last.Tag
	if tag != 0 {
		tag++
	}
	if c.reading {
		it.Position, it.Tag = position, tag
	}
	newQueue, newPosition, newChannel := it.Queue != last.Queue, it.Position != position, it.Channel != last.Channel
	newTag, newConsumer := it.Tag != tag, it.Consumer != last.Consumer
	newAttempts, newDue := it.Attempts != last.Attempts, it.Due != last.Due
	c.flags(&newQueue, &newPosition, &newChannel, &newTag, &newConsumer, &newAttempts, &it.AutoAck, &newDue, &it.Stream)
	if newQueue {
		delta(c, &it.Queue, last.Queue)
	}
	if newPosition {
		it.Position.fields(c, it.Message)
	}
	if newChannel {
		delta(c, &it.Channel, last.Channel)
	}
	if newTag {
		delta(c, &it.Tag, last.Tag)
	}
	if newConsumer {
		delta(c, &it.Consumer, last.Consumer)
	}
	if newAttempts {
		number(c, &it.Attempts)
	}
	if newDue {
		delta(c, &it.Due, last.Due)
	}
}
