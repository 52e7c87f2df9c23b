package mover

import (
	"cmp"
	"context"
	"slices"
)

// anyKey stands for a routing key that is not known. No key is so long.
var anyKey = string(make([]byte, 256))

// routes is the source's topology at the start of a move.
type routes struct {
	queues    map[string]*apiQueue
	exchanges map[string]*apiExchange
	// bindings are by their source.
	bindings map[string][]apiBinding
}

// readRoutes asks with statistics, since only then does RabbitMQ show consumers and what policies set.
func (a *API) readRoutes(ctx context.Context) error {
	var queues []apiQueue
	var exchanges []apiExchange
	var bindings []apiBinding
	for path, answer := range map[string]any{"queues/": &queues, "exchanges/": &exchanges, "bindings/": &bindings} {
		if err := a.get(ctx, path+a.vhost, answer); err != nil {
			return err
		}
	}
	a.routes = routes{map[string]*apiQueue{}, map[string]*apiExchange{}, map[string][]apiBinding{}}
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
