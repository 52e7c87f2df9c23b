package rabbitmq

import (
	"maps"
	"slices"
)

// featureFlags describe those of RabbitMQ's features that clients ask about and Spoor has. All are always on.
var featureFlags = map[string]string{
	"detailed_queues_endpoint":  "The route queues/detailed",
	"drop_unroutable_metric":    "A count of the messages that reached no queue",
	"empty_basic_get_metric":    "A count of the gets that found no message",
	"implicit_default_bindings": "Each queue is bound to the default exchange",
	"quorum_queue":              "Quorum queues",
	"stream_queue":              "Streams, over AMQP 0-9-1",
	"user_limits":               "Limits on a user's connections and channels",
	"virtual_host_metadata":     "A virtual host's description and tags",
}

var listFeatureFlags, _ = handlersOf(func(*call) (listing[string], error) {
	return listing[string]{slices.Sorted(maps.Keys(featureFlags)), func(name string) string { return name }, func(name string) object {
		return object{"name": name, "desc": featureFlags[name], "state": "enabled", "stability": "required", "doc_url": "", "provided_by": "spoor"}
	}}, nil
})

func enableFeatureFlag(c *call) (any, error) {
	if name := c.names["flag"]; featureFlags[name] == "" {
		return nil, badRequest("there is no feature flag %q", name)
	}
	return nil, nil
}

// fixed answers with what is the same for every broker of this version.
func fixed(answer any) handler { return func(*call) (any, error) { return answer, nil } }
