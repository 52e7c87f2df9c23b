package record

// Confirm records publisher confirms. They may or may not have reached the client.
type Confirm struct {
	Channel Number
	// Refused means that the confirm is a nack.
	Refused bool
	// First is the publisher's sequence number of the first message. The others follow consecutively.
	First    Tag
	Messages []Number
}

func (r *Confirm) refs() Refs { return Refs{Messages: r.Messages} }
func (r *Confirm) fields(c *codec) {
	number(c, &r.Channel)
	c.flags(&r.Refused)
	number(c, &r.First)
	numbers(c, &r.Messages)
}

// Return records that an unroutable mandatory message was returned to its publisher.
type Return struct {
	Channel Number
	Message Number
}

func (r *Return) refs() Refs { return Refs{Message: r.Message} }
func (r *Return) fields(c *codec) {
	number(c, &r.Channel)
	number(c, &r.Message)
}

// Deliver moves Ready entries to Unacked, or with AutoAck out of the queue.
// An item without a queue is a direct reply, which was never in one. An entry
// of a stream stays Ready as well.
type Deliver struct{ Items }

// Ack removes Unacked entries.
type Ack struct{ Items }

// Abandon ends deliveries from streams that will not be acked. Their entries
// never left the stream, so nothing goes back.
type Abandon struct{ Items }

// Nack records a consumer's nack or reject. It changes no state: the Requeue or Remove that follows does.
type Nack struct {
	// Reject means that the method was basic.reject.
	Reject  bool
	Requeue bool
	Items
}

func (r *Nack) fields(c *codec) {
	c.flags(&r.Reject, &r.Requeue)
	r.Items.fields(c)
}

// Requeue moves Unacked entries back to their positions, and counts the attempt. An item with a Due time waits for a Retry
// instead.
type Requeue struct {
	Reason Reason
	Items
}

func (r *Requeue) fields(c *codec) {
	number(c, &r.Reason)
	r.Items.fields(c)
}

// Retry moves entries whose retry delay is over back to their positions.
type Retry struct{ Items }

// Park sets entries aside until an Unpark, and counts the attempt. They have reached the default delivery limit, and cannot be
// dead-lettered.
//
// With the reason Damaged, their payloads cannot be read. They may then be in any state, or be delayed by the exchange that is the
// item's Queue, and no attempt is counted.
type Park struct {
	// Reason is how their deliveries ended, or why a dead letter reached no queue.
	Reason Reason
	// DeadLetteredBy is as in a DeadLetter if the entries are pending dead letters, and 0 if they are Unacked.
	DeadLetteredBy Number
	Items
	// Unsent belongs to an item that has AutoAck. It is not encoded while it is zero.
	Unsent Unsent
}

// Unsent has the remaining fields of an entry that an auto-ack delivery removed from its queue, but that could not be sent.
type Unsent struct {
	Overlay            Number
	Deadline           Time
	Size               uint32
	Transient, Delayed bool
}

func (r *Park) fields(c *codec) {
	number(c, &r.Reason)
	number(c, &r.DeadLetteredBy)
	r.Items.fields(c)
	if u := &r.Unsent; c.reading || *u != (Unsent{}) {
		number(c, &u.Overlay)
		number(c, &u.Deadline)
		number(c, &u.Size)
		c.flags(&u.Transient, &u.Delayed)
	}
}

// Unpark moves parked entries back to their positions, and sets their attempts to the items' Attempts.
type Unpark struct {
	Items
	By Actor
	// Repaired means that they were parked because of damage, and return to the state that they were in.
	Repaired bool
}

func (r *Unpark) fields(c *codec) {
	r.Items.fields(c)
	r.By.fields(c)
	if c.reading || r.Repaired {
		c.flags(&r.Repaired)
	}
}

// Remove takes entries out of their queues: Unacked ones if the item has a
// channel, else Ready or parked ones.
type Remove struct {
	Reason Reason
	// DeadLetter means that a DeadLetter record will follow for each entry. Until then the queue keeps them as pending dead letters, so
	// that a crash in between loses none.
	DeadLetter bool
	Items
}

func (r *Remove) fields(c *codec) {
	number(c, &r.Reason)
	c.flags(&r.DeadLetter)
	r.Items.fields(c)
}

// Purge removes all of a queue's entries that are Ready, parked or wait to retry.
type Purge struct {
	Queue    Number
	Messages uint64
	By       Actor
}

func (r *Purge) fields(c *codec) {
	number(c, &r.Queue)
	number(c, &r.Messages)
	r.By.fields(c)
}

// DropTransient is a Purge of the transient entries only, at a restart.
type DropTransient struct {
	Queue    Number
	Messages uint64
}

func (r *DropTransient) fields(c *codec) {
	number(c, &r.Queue)
	number(c, &r.Messages)
}
