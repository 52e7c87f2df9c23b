package mover

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"time"
)

// routesMaxAge is how long routes are used. RabbitMQ's statistics miss its last seconds, so the first reading may not be the last.
const routesMaxAge = 5 * time.Second

// anyKey stands for a routing key that is not known. No key is so long.
var anyKey = string(make([]byte, 256))

// routes is the source's topology.
type routes struct {
	readAt    time.Time
	queues    map[string]*apiQueue
	exchanges map[string]*apiExchange
	// bindings are by their source.
	bindings map[string][]apiBinding
}

// readRoutes asks with statistics, since only then does RabbitMQ show consumers and the length of a stream.
func (a *API) readRoutes(ctx context.Context) error {
	var queues []apiQueue
	var exchanges []apiExchange
	var bindings []apiBinding
	readAt := time.Now()
	for path, answer := range map[string]any{"queues/": &queues, "exchanges/": &exchanges, "bindings/": &bindings} {
		if err := a.get(ctx, path+a.vhost, answer); err != nil {
			return err
		}
	}
	if err := a.readPolicies(ctx, queues); err != nil {
		return err
	}
	a.routes = routes{readAt, map[string]*apiQueue{}, map[string]*apiExchange{}, map[string][]apiBinding{}}
	for i := range queues {
		a.routes.queues[queues[i].Name] = &queues[i]
	}
	for i := range exchanges {
		a.routes.exchanges[exchanges[i].Name] = &exchanges[i]
	}
	for _, b := range bindings {
		a.routes.bindings[b.Source] = append(a.routes.bindings[b.Source], b)
	}
	return nil
}

// readPolicies fills in what policies set. With its statistics off and enable_queue_totals on,
// RabbitMQ lists a classic queue's policy only by name, and tells the rest when asked about one queue.
func (a *API) readPolicies(ctx context.Context, queues []apiQueue) error {
	definitions := map[string]any{}
	for i := range queues {
		q := &queues[i]
		if q.PolicyName == "" || q.Policy != nil || q.Exclusive {
			continue
		}
		if definitions[q.PolicyName] == nil {
			if err := a.get(ctx, "queues/"+a.vhost+"/"+url.PathEscape(q.Name)+"?disable_stats=true", q); err != nil {
				return err
			}
			definitions[q.PolicyName] = q.Policy
		}
		q.Policy = definitions[q.PolicyName]
	}
	return nil
}

// A search finds out whether messages may reach one of the goals with no client's help. It
// compares keys only at direct exchanges, and takes any other binding for a match.
type search struct {
	*routes
	goals map[string]*Result
	// visited has exchanges, each with a key.
	visited map[[2]string]bool
}

func (r *routes) search(goals map[string]*Result) search {
	return search{r, goals, map[[2]string]bool{}}
}

// fromQueue follows a queue's dead letters. One with consumers is in use, and its messages are theirs.
func (s search) fromQueue(q *apiQueue) bool {
	q = cmp.Or(s.queues[q.Name], q)
	exchange, deadLetters := q.setting("dead-letter-exchange")
	key, hasKey := q.setting("dead-letter-routing-key")
	if !hasKey {
		key = anyKey
	}
	return deadLetters && q.Consumers == 0 && s.fromExchange(exchange, key)
}

func (q *apiQueue) setting(name string) (string, bool) {
	policy, _ := q.Policy.(map[string]any)
	if value, ok := q.Arguments["x-"+name].(string); ok {
		return value, true
	}
	value, ok := policy[name].(string)
	return value, ok
}

func (s search) fromExchange(name, key string) bool {
	x := s.exchanges[name]
	if x == nil || s.visited[[2]string{name, key}] {
		return false
	}
	s.visited[[2]string{name, key}] = true
	if alternate, ok := x.Arguments["alternate-exchange"].(string); ok && s.fromExchange(alternate, key) {
		return true
	}
	return slices.ContainsFunc(s.bindings[name], func(b apiBinding) bool {
		switch {
		case x.Type == "direct" && key != anyKey && key != b.Key:
			return false
		case b.DestinationType == "exchange":
			return s.fromExchange(b.Destination, key)
		}
		return s.goals[b.Destination] != nil || s.fromQueue(&apiQueue{Name: b.Destination})
	})
}
