package record

// Restore starts a new timeline: the records up to Last came from a backup.
type Restore struct {
	From string
	Last Number
	// Gap is the Lost record of the gap that is open at Last, if any. The Restore closes it, as a Salvage would.
	Gap Number
	By  Actor
}

func (r *Restore) fields(c *codec) {
	c.text(&r.From)
	number(c, &r.Last)
	number(c, &r.Gap)
	r.By.fields(c)
}

// Lost replaces a record that a salvage could not read. The first one opens a gap: later records may be inconsistent with the
// state, and are applied leniently.
type Lost struct {
	// Until is the last record before that salvage. It distinguishes this salvage from earlier ones.
	Until Number
}

func (r *Lost) fields(c *codec) { number(c, &r.Until) }

// Salvage completes a salvage, and counts what was lost.
type Salvage struct {
	// Gap is the Lost record whose gap it closes, or 0.
	Gap               Number
	Records, Payloads uint64
	By                Actor
	// Last is the record that the log ended with before the salvage.
	Last Number
}

func (r *Salvage) fields(c *codec) {
	number(c, &r.Gap)
	number(c, &r.Records)
	number(c, &r.Payloads)
	r.By.fields(c)
	number(c, &r.Last)
}

// Discard removes entries in whatever state they are, and never dead-letters them. For a delayed message, the item's Queue is the
// exchange.
type Discard struct {
	// Reason is Erased or Damaged if their payloads are gone, and Requested if an operator chose them.
	Reason Reason
	// Overlays means that only the dead-letter overlays are gone. The entries return to their queues without them.
	Overlays bool
	Items
	// By and Text say who asked, and why. They need format 2, and are not encoded while both are zero.
	By   Actor
	Text string
	// First is the first record of an operator's discard that takes several, and 0 in that record. It is not encoded while it is 0.
	First Number
}

func (r *Discard) fields(c *codec) {
	number(c, &r.Reason)
	c.flags(&r.Overlays)
	r.Items.fields(c)
	if c.reading || r.By != (Actor{}) || r.Text != "" || r.First != 0 {
		r.By.fields(c)
		c.text(&r.Text)
	}
	if c.reading || r.First != 0 {
		number(c, &r.First)
	}
}
