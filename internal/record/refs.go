package record

// Refs is what a record refers to. The look-ups, retention, verification and replay read it, so that none of them
// has to list the record types. Fields that do not apply are zero.
type Refs struct {
	// Message, Messages and Items are the earlier messages that the record is about.
	Message  Number
	Messages []Number
	Items    Items
	// Route is where the record sends a message.
	Route *Route
	// Context has the definitions that are needed to describe the record, besides those of Needs, Ends and Route.
	// It matters only for records that a state can refer to, which retention keeps beyond their age.
	Context [2]Number
	// Payload is the hash of the record's payload.
	Payload *Hash
}

// RefsOf returns what r refers to. The result shares memory with r.
func RefsOf(r Record) Refs {
	if r, ok := r.(interface{ refs() Refs }); ok {
		return r.refs()
	}
	return Refs{}
}

// VisitContext visits the definitions that are needed to describe r: who wrote it, and where its message went. Some may be 0.
func VisitContext(r Record, visit func(Number)) {
	if d, ok := r.(Definition); ok {
		for _, n := range d.Needs() {
			visit(n)
		}
	}
	if end := EndOf(r); end != nil {
		visit(end.Of)
	}
	refs := RefsOf(r)
	for _, n := range refs.Context {
		visit(n)
	}
	if route := refs.Route; route != nil {
		for i := range route.Targets {
			visit(route.Targets[i].Queue)
		}
		for i := range route.Exchanges {
			visit(route.Exchanges[i].Exchange)
		}
	}
}
