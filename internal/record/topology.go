package record

// Arguments is an AMQP field table with its length prefix, or empty for none. The index does not interpret it: the broker writes
// the consequences into the records about messages.
type Arguments string

func (a *Arguments) fields(c *codec) { c.text((*string)(a)) }

// ExchangeDeclare creates an exchange.
type ExchangeDeclare struct {
	standalone
	VHost, Name, Type             string
	Durable, AutoDelete, Internal bool
	Arguments                     Arguments
	By                            Actor
}

func (r *ExchangeDeclare) refs() Refs { return Refs{Context: [2]Number{r.By.Channel}} }
func (r *ExchangeDeclare) fields(c *codec) {
	c.text(&r.VHost)
	c.text(&r.Name)
	c.text(&r.Type)
	c.flags(&r.Durable, &r.AutoDelete, &r.Internal)
	r.Arguments.fields(c)
	r.By.fields(c)
}

// ExchangeDelete deletes an exchange and its delayed messages.
type ExchangeDelete struct {
	End
	Messages uint64
}

func (r *ExchangeDelete) fields(c *codec) {
	r.End.fields(c)
	number(c, &r.Messages)
}

// QueueDeclare creates a queue.
type QueueDeclare struct {
	standalone
	VHost, Name         string
	Durable, AutoDelete bool
	// Owner is the ConnectionOpen of an exclusive queue's connection.
	Owner     Number
	Arguments Arguments
	By        Actor
}

func (r *QueueDeclare) refs() Refs { return Refs{Context: [2]Number{r.By.Channel}} }
func (r *QueueDeclare) fields(c *codec) {
	c.text(&r.VHost)
	c.text(&r.Name)
	c.flags(&r.Durable, &r.AutoDelete)
	number(c, &r.Owner)
	r.Arguments.fields(c)
	r.By.fields(c)
}

// QueueDelete deletes a queue, with its messages that are Ready or waiting to retry. Unacked messages can still be settled, and
// pending dead letters are still routed.
type QueueDelete struct {
	End
	Messages uint64
}

func (r *QueueDelete) refs() Refs { return Refs{Context: [2]Number{r.By.Channel}} }
func (r *QueueDelete) fields(c *codec) {
	r.End.fields(c)
	number(c, &r.Messages)
}

// QueuePause stops a queue's deliveries while it is in force. It is new in format 2.
type QueuePause struct {
	Queue Number
	// Text is the operator's reason.
	Text string
	By   Actor
}

// Needs implements Definition.
func (r *QueuePause) Needs() [2]Number { return [2]Number{r.Queue} }

func (r *QueuePause) fields(c *codec) {
	number(c, &r.Queue)
	c.text(&r.Text)
	r.By.fields(c)
}

// QueueResume ends a QueuePause, on request or because the queue is being deleted.
type QueueResume struct{ End }

// Bind creates a binding from an exchange to a queue or another exchange.
type Bind struct {
	Source, Destination Number
	RoutingKey          string
	Arguments           Arguments
	By                  Actor
}

// Needs implements Definition.
func (r *Bind) Needs() [2]Number { return [2]Number{r.Source, r.Destination} }

func (r *Bind) refs() Refs { return Refs{Context: [2]Number{r.By.Channel}} }
func (r *Bind) fields(c *codec) {
	number(c, &r.Source)
	number(c, &r.Destination)
	c.text(&r.RoutingKey)
	r.Arguments.fields(c)
	r.By.fields(c)
}

// Unbind ends a binding.
type Unbind struct{ End }

// DeletionStart is in force while a large queue, exchange or virtual host is deleted over several commands. A broker that finds
// one in force at its start finishes the deletion.
type DeletionStart struct {
	standalone
	// Of is the definition that is being deleted. Reason and By are copied into the record that finally deletes it.
	Of     Number
	Reason Reason
	By     Actor
}

func (r *DeletionStart) fields(c *codec) {
	number(c, &r.Of)
	number(c, &r.Reason)
	r.By.fields(c)
}

// DeletionEnd ends a DeletionStart.
type DeletionEnd struct{ End }

// Parameter sets or replaces a runtime parameter, such as a policy or a limit. The index does not interpret it.
type Parameter struct {
	standalone
	// Component is the kind of parameter. Together with VHost and Name, either of which may be empty, it identifies the parameter.
	Component, VHost, Name string
	// Value is JSON.
	Value    string
	Replaces Number
	By       Actor
}

// Ends implements Ending.
func (r *Parameter) Ends() Number { return r.Replaces }

func (r *Parameter) fields(c *codec) {
	c.text(&r.Component)
	c.text(&r.VHost)
	c.text(&r.Name)
	c.text(&r.Value)
	number(c, &r.Replaces)
	r.By.fields(c)
}

// ParameterClear ends a Parameter.
type ParameterClear struct{ End }
