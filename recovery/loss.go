package recovery

import (
	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
)

// LostPayload is the lost payload of a message, a dead letter, a user or a search, as a salvage reports it.
type LostPayload struct {
	Record    uint64 `json:"record"`
	MessageID string `json:"message_id,omitempty"`
}

// Queued is a message in a queue, or in an exchange that delays it. A salvage or a restore reports those that it discards.
type Queued struct {
	Message  uint64 `json:"message"`
	VHost    string `json:"vhost"`
	Queue    string `json:"queue,omitempty"`
	Exchange string `json:"exchange,omitempty"`
}

// QueuedIn describes a message in the queue or exchange that the record owner declared.
func QueuedIn(state *index.State, owner, message record.Number) Queued {
	q := Queued{Message: uint64(message)}
	switch r := state.Definition(owner).(type) {
	case *record.QueueDeclare:
		q.VHost, q.Queue = r.VHost, r.Name
	case *record.ExchangeDeclare:
		q.VHost, q.Exchange = r.VHost, r.Name
	}
	return q
}
