package record

// ReplayTarget says where a replay sends its copies. Stored logs depend on the values.
type ReplayTarget uint8

const (
	// ToQueue sends them straight to one queue.
	ToQueue ReplayTarget = iota + 1
	// ToOriginalExchange sends each by the exchange and keys that it was published with.
	ToOriginalExchange
	// BackToSource moves dead letters back to the queues that they were dead-lettered from.
	BackToSource
	// ToBroker sends them to another AMQP broker.
	ToBroker
)

// ReplayStart starts a job that republishes past messages. ReplaySelect records then list the messages, and the job runs only once
// the list is complete.
type ReplayStart struct {
	standalone
	Name   string
	Target ReplayTarget
	// VHost is where the copies go, unless to another broker.
	VHost string
	// Queue is the target of ToQueue. With ToBroker it is a queue there, or
	// empty for each message's original exchange.
	Queue string
	// URL is the other broker's URL, without the password.
	URL string
	// Selection says in words how the messages were chosen, and Messages how many.
	Selection string
	Messages  uint64
	// Rate is the maximum number of copies a second, or 0 for no limit.
	Rate uint64
	By   Actor
	// Search, if it is not 0, is the Search record with the expression that Selection leaves out.
	Search Number
	// From, if set, is the queue that each message leaves as its copy is published. BackToSource does that without it.
	From string
	// Edit, unless it is zero, is the hash of this record's payload, which says how the copies differ from their originals. That may
	// be personal data, so retention and erasure can remove it once the job has ended.
	Edit Hash
	// Exchange, if set, is the delayed-message exchange that an undo puts its copies back into. Target is then ToOriginalExchange.
	Exchange string
}

// Edited reports whether the job changes its copies.
func (r *ReplayStart) Edited() bool { return r.Edit != Hash{} }

func (r *ReplayStart) refs() Refs {
	if r.Edited() {
		return Refs{Payload: &r.Edit}
	}
	return Refs{}
}

func (r *ReplayStart) fields(c *codec) {
	c.text(&r.Name)
	number(c, &r.Target)
	c.text(&r.VHost)
	c.text(&r.Queue)
	c.text(&r.URL)
	c.text(&r.Selection)
	number(c, &r.Messages)
	number(c, &r.Rate)
	r.By.fields(c)
	// Format 1 ends here.
	last := c.reading || r.Exchange != ""
	if last || r.Search != 0 || r.From != "" || r.Edited() {
		number(c, &r.Search)
	}
	if last || r.From != "" || r.Edited() {
		c.text(&r.From)
	}
	if last || r.Edited() {
		c.fixed(r.Edit[:])
	}
	if last {
		c.text(&r.Exchange)
	}
}

// A Restoration describes the entry, removed by a purge or a discard, that an undo's copy takes the place of. It needs Format2.
type Restoration struct {
	// Entered is the record that had put the entry into its queue or exchange. It is not kept for this one.
	Entered Number
	// Overlay and Delayed are the entry's, and become those of the copy's entry. So the overlay is that of another message.
	Overlay Number
	Delayed bool
}

func (r *Restoration) fields(c *codec) {
	number(c, &r.Entered)
	number(c, &r.Overlay)
	c.flags(&r.Delayed)
}

// ReplaySelect appends messages to a job's list. An item has only its Message and, if the job takes it off a queue, its Queue,
// Position and Due. An undo's item for an exchange has the Due of its delay.
type ReplaySelect struct {
	Job Number
	Items
	// Parked means that the items are parked entries. It needs Format2.
	Parked bool
	// Restores is empty, or has one element for each item of an undo.
	Restores []Restoration
}

func (r *ReplaySelect) fields(c *codec) {
	number(c, &r.Job)
	r.Items.fields(c)
	if c.reading || r.Parked || len(r.Restores) > 0 {
		c.flags(&r.Parked)
	}
	if c.reading || len(r.Restores) > 0 {
		list(c, &r.Restores)
		for i := range r.Restores {
			r.Restores[i].fields(c)
		}
	}
}

// ReplayAdvance takes messages off the front of a job's list without a Publish in this log.
type ReplayAdvance struct {
	Job Number
	// Skipped says why they were not sent. If it is 0, the other broker has confirmed them.
	Skipped Reason
	Items
}

func (r *ReplayAdvance) fields(c *codec) {
	number(c, &r.Job)
	number(c, &r.Skipped)
	r.Items.fields(c)
}

// ReplayEnd ends a job: Finished, Requested if it was cancelled, or Failed.
type ReplayEnd struct {
	End
	// Left counts the messages that it did not get to, and Text says why it failed.
	Left uint64
	Text string
}

func (r *ReplayEnd) fields(c *codec) {
	r.End.fields(c)
	number(c, &r.Left)
	c.text(&r.Text)
}
