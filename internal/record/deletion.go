package record

// DeletionStart is in force while a queue, an exchange or a virtual host with much in it is
// deleted over several commands. A broker that starts with one in force finishes the deletion.
type DeletionStart struct {
	standalone
	// Of is the definition that is being deleted. The other fields are for the record that ends it.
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
