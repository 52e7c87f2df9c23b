package record

// Shorten says that retention is about to remove history.
type Shorten struct {
	// History will begin after record Records, and payloads that no state needs
	// will be dropped up to record Payloads.
	Records, Payloads Number
	// Why is "age" or "size".
	Why string
}

func (*Shorten) kind() kind { return kindShorten }
func (r *Shorten) fields(c *codec) {
	number(c, &r.Records)
	number(c, &r.Payloads)
	c.text(&r.Why)
}

// Hold begins a legal hold: while one is in force, nothing is dropped or erased.
type Hold struct {
	standalone
	Name, Text string
	By         Actor
}

func (*Hold) kind() kind { return kindHold }
func (r *Hold) fields(c *codec) {
	c.text(&r.Name)
	c.text(&r.Text)
	r.By.fields(c)
}

// HoldRelease ends a legal hold.
type HoldRelease struct{ End }

func (*HoldRelease) kind() kind { return kindHoldRelease }

// EraseStart begins an erasure, whose payloads EraseSelect records then list.
// It stays in force until they are gone, so that a crash cannot forget it.
type EraseStart struct {
	standalone
	// Selection says in words why or how the messages were chosen.
	Selection string
	By        Actor
}

func (*EraseStart) kind() kind { return kindEraseStart }
func (r *EraseStart) fields(c *codec) {
	c.text(&r.Selection)
	r.By.fields(c)
}

// EraseSelect lists at most MaxItems records whose payloads an erasure destroys.
type EraseSelect struct {
	Erasure Number
	// Overlays means that the records are DeadLetters, and Searches that they are those. Else they are messages.
	Overlays, Searches bool
	Records            []Number
}

func (*EraseSelect) kind() kind { return kindEraseSelect }
func (r *EraseSelect) fields(c *codec) {
	number(c, &r.Erasure)
	c.flags(&r.Overlays, &r.Searches)
	numbers(c, &r.Records)
}

// EraseEnd says that an erasure's payloads are in no file any more.
type EraseEnd struct {
	End
	Payloads uint64
}

func (*EraseEnd) kind() kind { return kindEraseEnd }
func (r *EraseEnd) fields(c *codec) {
	r.End.fields(c)
	number(c, &r.Payloads)
}
