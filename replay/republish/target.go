package republish

import (
	"fmt"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

// The remedies for a target that is missing.
const (
	declareQueue    = "declare it first, or replay to another queue"
	declareExchange = "declare and bind it first, or leave out its messages, or replay to a queue"
)

func missing(kind, name, where, remedy string) error {
	return fmt.Errorf("%s %q %s %w; %s", kind, name, where, broker.ErrNotFound, remedy)
}

// topology is the queues and exchanges of one virtual host.
type topology struct {
	vhost string
	// createdBy is the record that created the virtual host, or 0 if it does not exist.
	createdBy record.Number
	queues    map[string]*index.Queue
	exchanges map[string]bool
}

func topologyOf(state *index.State, vhost string) *topology {
	t := &topology{vhost: vhost, queues: map[string]*index.Queue{}, exchanges: map[string]bool{}}
	for _, d := range state.Definitions() {
		switch r := d.Record.(type) {
		case *record.VHostAdd:
			if r.Name == vhost {
				t.createdBy = d.Number
			}
		case *record.ExchangeDeclare:
			if r.VHost == vhost {
				t.exchanges[r.Name] = true
			}
		}
	}
	for _, q := range state.Queues() {
		if q.Declared.VHost == vhost && q.Deleted == 0 {
			t.queues[q.Declared.Name] = q
		}
	}
	return t
}

func (t *topology) String() string { return fmt.Sprintf("in vhost %q", t.vhost) }

func (t *topology) check(queues, exchanges []string) error {
	if t.createdBy == 0 {
		return fmt.Errorf("vhost %q %w; spoor vhost list shows the virtual hosts", t.vhost, broker.ErrNotFound)
	}
	for _, name := range queues {
		if t.queues[name] == nil {
			return missing("queue", name, t.String(), declareQueue)
		}
	}
	for _, name := range exchanges {
		if !t.exchanges[name] {
			return missing("exchange", name, t.String(), declareExchange)
		}
	}
	return nil
}
