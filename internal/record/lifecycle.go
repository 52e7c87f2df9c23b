package record

// Start is the first record of each run of the broker.
type Start struct {
	Version string
	// In a cluster a run is a term as leader, and Node is that leader's address.
	Node string
	Term uint64
}

func (r *Start) fields(c *codec) {
	c.text(&r.Version)
	c.text(&r.Node)
	number(c, &r.Term)
}

// Stop is the last record of a run that ended cleanly.
type Stop struct{}

func (*Stop) fields(*codec) {}

// Recovery follows the Start after a crash. The records after it, up to the
// end of the command, are the crash's consequences.
type Recovery struct {
	// Last is the last record before the crash.
	Last Number
	// TornBytes were cut from the end of the log, and are kept in TornFile if there was room.
	TornBytes uint64
	TornFile  string
	// Rebuilt says why the index was rebuilt, if it was.
	Rebuilt string
}

func (r *Recovery) fields(c *codec) {
	number(c, &r.Last)
	number(c, &r.TornBytes)
	c.text(&r.TornFile)
	c.text(&r.Rebuilt)
}

// Snapshot commits a snapshot file, once the file is durable.
type Snapshot struct {
	// Of is the record whose state the file contains, and Digest is that state's digest.
	Of     Number
	Digest string
	// Size and FileHash are of the whole file.
	Size     uint64
	FileHash Hash
}

func (r *Snapshot) fields(c *codec) {
	number(c, &r.Of)
	c.text(&r.Digest)
	number(c, &r.Size)
	c.fixed(r.FileHash[:])
}

// A Definition creates something that lasts until an Ending names its number. Until then it is active, or "in force". The active
// definitions are the whole topology.
type Definition interface {
	Record
	// Needs returns the definitions that must stay in force while this one is, or zeros.
	Needs() [2]Number
}

// An Ending ends a Definition.
type Ending interface {
	Record
	// Ends returns the definition's number, or 0 if nothing ends.
	Ends() Number
}

// Actor says who asked for a change. The zero value is the broker itself.
type Actor struct {
	// Channel is the ChannelOpen of an AMQP client.
	Channel Number
	// Operator names a user of the command line or the HTTP API.
	Operator string
}

func (a *Actor) fields(c *codec) {
	number(c, &a.Channel)
	c.text(&a.Operator)
}

// End is what all endings have in common.
type End struct {
	// Of is the definition that ends.
	Of     Number
	Reason Reason
	By     Actor
}

// Ends implements Ending.
func (e *End) Ends() Number { return e.Of }

func (e *End) end() *End { return e }

// EndOf returns the End that r embeds, or nil. A record that replaces a definition is an Ending with no End.
func EndOf(r Record) *End {
	if r, ok := r.(interface{ end() *End }); ok {
		return r.end()
	}
	return nil
}

func (e *End) fields(c *codec) {
	number(c, &e.Of)
	number(c, &e.Reason)
	e.By.fields(c)
}

// standalone is embedded by definitions that need no other.
type standalone struct{}

// Needs implements Definition.
func (standalone) Needs() [2]Number { return [2]Number{} }
