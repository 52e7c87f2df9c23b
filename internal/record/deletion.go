package record

// DeletionStart is in force while a large queue, exchange or virtual host is deleted over several commands. A broker that finds
// one in force at its start finishes the deletion.
type DeletionStart struct {
	standalone
	// Of is the definition that is being deleted. Reason and By are copied into the record that finally deletes it.
	Of     Number
	Reason Reason
	By     Actor
}

func (*DeletionStart) kind() kind { return kindDeletionStart }
func (r *DeletionStart) fields(c *codec) {
	number(c, &r.Of)
	number(c, &r.Reason)
	r.By.fields(c)
}

// DeletionEnd ends a DeletionStart.
type DeletionEnd struct{ End }

func (*DeletionEnd) kind() kind { return kindDeletionEnd }
