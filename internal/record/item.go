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

// The flags of an item. Most say that a field differs from what the item before predicts.
const (
	itemQueue = 1 << iota
	itemPosition
	itemChannel
	itemTag
	itemConsumer
	itemAttempts
	itemAutoAck
	itemDue
	itemStream
	itemUnknown
)

func (it *Item) fields(c *codec, last *Item) {
	delta(c, &it.Message, last.Message)
	position, tag := last.Position+Position(it.Message-last.Message), last.Tag
	if tag != 0 {
		tag++
	}
	var flags uint64
	if !c.reading {
		flags = flag(it.Queue != last.Queue, itemQueue) | flag(it.Position != position, itemPosition) |
			flag(it.Channel != last.Channel, itemChannel) | flag(it.Tag != tag, itemTag) |
			flag(it.Consumer != last.Consumer, itemConsumer) | flag(it.Attempts != last.Attempts, itemAttempts) |
			flag(it.AutoAck, itemAutoAck) | flag(it.Due != last.Due, itemDue) | flag(it.Stream, itemStream)
	}
	if flags = c.bits(flags, itemUnknown); c.reading {
		it.Queue, it.Position, it.Channel, it.Tag = last.Queue, position, last.Channel, tag
		it.Consumer, it.Attempts, it.Due = last.Consumer, last.Attempts, last.Due
		it.AutoAck, it.Stream = flags&itemAutoAck != 0, flags&itemStream != 0
	}
	if flags&itemQueue != 0 {
		delta(c, &it.Queue, last.Queue)
	}
	if flags&itemPosition != 0 {
		it.Position.fields(c, it.Message)
	}
	if flags&itemChannel != 0 {
		delta(c, &it.Channel, last.Channel)
	}
	if flags&itemTag != 0 {
		delta(c, &it.Tag, last.Tag)
	}
	if flags&itemConsumer != 0 {
		delta(c, &it.Consumer, last.Consumer)
	}
	if flags&itemAttempts != 0 {
		number(c, &it.Attempts)
	}
	if flags&itemDue != 0 {
		delta(c, &it.Due, last.Due)
	}
}
