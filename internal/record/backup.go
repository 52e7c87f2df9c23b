package record

// Restore begins a timeline: the records up to Last came from a backup.
type Restore struct {
	From string
	Last Number
	// Gap is as in Salvage, if Last lies before the Salvage that would end it.
	Gap Number
	By  Actor
}

func (*Restore) kind() kind { return kindRestore }
func (r *Restore) fields(c *codec) {
	c.text(&r.From)
	number(c, &r.Last)
	number(c, &r.Gap)
	r.By.fields(c)
}

// Lost stands where a salvage could not read a record. The first opens a gap:
// the records after it may not fit, and the fold makes the best of them.
type Lost struct {
	// Until is the last record before that salvage, which tells it from an earlier one.
	Until Number
}

func (*Lost) kind() kind        { return kindLost }
func (r *Lost) fields(c *codec) { number(c, &r.Until) }

// Salvage ends the work of a salvage, and counts what was lost.
type Salvage struct {
	// Gap is the Lost record whose gap it closes, or 0.
	Gap               Number
	Records, Payloads uint64
	By                Actor
	// Last is the record that the log ended with before the salvage.
	Last Number
}

func (*Salvage) kind() kind { return kindSalvage }
func (r *Salvage) fields(c *codec) {
	number(c, &r.Gap)
	number(c, &r.Records)
	number(c, &r.Payloads)
	r.By.fields(c)
	number(c, &r.Last)
}

// Discard takes entries whose payloads are gone from wherever they are. An
// item's Queue is an exchange if that delays the entry.
type Discard struct {
	// Reason is Erased or Damaged.
	Reason Reason
	// Overlays means that only those are gone. The entries come back without them.
	Overlays bool
	Items    Items
}

func (*Discard) kind() kind   { return kindDiscard }
func (r *Discard) refs() Refs { return Refs{Items: r.Items} }
func (r *Discard) fields(c *codec) {
	number(c, &r.Reason)
	c.flags(&r.Overlays)
	r.Items.fields(c)
}
