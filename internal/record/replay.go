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
	if c.reading || r.Search != 0 {
		number(c, &r.Search)
	}
}

// ReplaySelect appends messages to a job's list. An item has only its Message and, for BackToSource, the dead letter's queue and
// position.
type ReplaySelect struct {
	Job Number
	Items
}

func (r *ReplaySelect) fields(c *codec) {
	number(c, &r.Job)
	r.Items.fields(c)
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
