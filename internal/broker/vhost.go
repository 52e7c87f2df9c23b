package broker

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/broker/command"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

type vhost struct {
	number    record.Number
	name      string
	queues    map[string]*queue
	exchanges map[string]*exchange
	// deleting has the names whose deletion is under way.
	deleting map[resource]bool
	// policies are by priority, the highest first, and then by name.
	// The list is replaced and never changed, and policyVersion rises whenever it or change does.
	policies      []*policy
	change        *policyChange
	policyVersion uint64
	connections   int
	// pastTraffic is what its channels have reported.
	pastTraffic Traffic
}

// Metadata is the value of a VHostMetadata.
type Metadata struct {
	Description string   `json:"description"`
	Tags        []string `json:"tags"`
	// DefaultQueueType is for the durable, shared queues that are declared without a type.
	DefaultQueueType string `json:"default_queue_type"`
	// Protected refuses its deletion. Format 1 has no such field.
	Protected bool `json:"protected_from_deletion,omitempty"`
}

// IsZero reports whether d says nothing, and so needs no parameter.
func (d Metadata) IsZero() bool {
	return d.Description == "" && len(d.Tags) == 0 && d.DefaultQueueType == "" && !d.Protected
}

// ErrProtected refuses the deletion of a virtual host.
var ErrProtected = errors.New("is protected from deletion")

func (b *Broker) metadata(vhost string) Metadata {
	return parsedAs[Metadata](b.parameters[ParameterKey{VHostMetadata, vhost, "metadata"}])
}

func parseMetadata(r *record.Parameter) (any, error) {
	var m Metadata
	err := decodeValue(r, &m)
	if err == nil && m.DefaultQueueType != "" && !slices.Contains(queueKinds, m.DefaultQueueType) {
		err = fmt.Errorf("default_queue_type must be one of %s", strings.Join(queueKinds, ", "))
	}
	return m, err
}

// argumentsToStore returns a declaration's arguments normalized, and with v's default queue type if that applies. A
// queue that exists keeps its type.
func (d Metadata) argumentsToStore(v *vhost, name string, m *command.DeclareQueue) field.Table {
	arguments, kind := normalizeNumbers(m.Arguments), d.DefaultQueueType
	asked, given := arguments.Get("x-queue-type")
	// RabbitMQ reads this as no type, and some of its versions export it.
	if asked == "undefined" {
		arguments, given = arguments.Without("x-queue-type"), false
	}
	if q := v.queues[name]; given || kind == "" || kind == queueKinds[classic] || q != nil && kind != queueKinds[q.kind] ||
		!m.Durable || m.Exclusive || m.AutoDelete {
		return arguments
	}
	return arguments.With("x-queue-type", kind)
}

func newVHost(n record.Number, name string) *vhost {
	v := &vhost{number: n, name: name, queues: map[string]*queue{}, deleting: map[resource]bool{}}
	// The default exchange has no record: it is only a way to address a queue by name.
	v.exchanges = map[string]*exchange{"": {vhost: v, declared: &record.ExchangeDeclare{VHost: name, Type: "direct", Durable: true}}}
	return v
}

// describe names a queue or an exchange as RabbitMQ's error texts do.
func (v *vhost) describe(kind, name string) string {
	return fmt.Sprintf("%s '%s' in vhost '%s'", kind, name, v.name)
}

func (b *Broker) findVHost(name string) (*vhost, error) {
	if v := b.vhosts[name]; v != nil {
		return v, nil
	}
	return nil, fmt.Errorf("vhost %q %w", name, ErrNotFound)
}

// findQueue returns a queue for an operator's request, even an exclusive one.
func (b *Broker) findQueue(vhost, name string) (*queue, error) {
	if v := b.vhosts[vhost]; v != nil && v.queues[name] != nil {
		v.queues[name].refreshPolicies()
		return v.queues[name], nil
	}
	return nil, fmt.Errorf("queue %q in vhost %q %w", name, vhost, ErrNotFound)
}

// AddVHost adds a virtual host with its amq.* exchanges.
func (b *Broker) AddVHost(name string, by record.Actor) error {
	if err := checkName("vhost name", name); err != nil {
		return err
	}
	// One of that name may be half deleted.
	if b.AwaitDeletions(); b.vhosts[name] != nil {
		return fmt.Errorf("vhost %q %w", name, ErrExists)
	}
	if err := asError(b.memory.admit(len(StandardExchanges(name)) * exchangeWeight)); err != nil {
		return fmt.Errorf("vhost %q %w: %w", name, ErrInvalid, err)
	}
	b.addVHost(name, by)
	return nil
}

func (b *Broker) addVHost(name string, by record.Actor) {
	b.vhosts[name] = newVHost(b.emit(&record.VHostAdd{Name: name, By: by}), name)
	for _, r := range StandardExchanges(name) {
		r.By = by
		b.installExchange(b.emit(r), r)
	}
}

// StandardExchanges returns the exchanges that every virtual host has.
func StandardExchanges(vhost string) []*record.ExchangeDeclare {
	exchanges := []*record.ExchangeDeclare{
		{Name: "amq.direct", Type: "direct"},
		{Name: "amq.fanout", Type: "fanout"},
		{Name: "amq.topic", Type: "topic"},
		{Name: "amq.headers", Type: "headers"},
		{Name: "amq.match", Type: "headers"},
		{Name: "amq.rabbitmq.trace", Type: "topic", Internal: true},
	}
	for _, r := range exchanges {
		r.VHost, r.Durable = vhost, true
	}
	return exchanges
}

// DeleteVHost deletes a virtual host and all that is in it.
func (b *Broker) DeleteVHost(name string, by record.Actor) error {
	v, err := b.findDeletableVHost(name)
	if err == nil {
		b.deleteVHost(v, by)
	}
	return err
}

func (b *Broker) findDeletableVHost(name string) (*vhost, error) {
	v, err := b.findVHost(name)
	if err == nil && b.metadata(name).Protected {
		err = fmt.Errorf("vhost %q %w; lift that with DELETE /api/vhosts/NAME/deletion/protection", name, ErrProtected)
	}
	return v, err
}
