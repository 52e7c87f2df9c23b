package rabbitmq

import (
	"maps"
	"slices"

	"github.com/spoormq/spoor/internal/api/httpport"
)

// featureFlags are the RabbitMQ features that clients check for and that Spoor has. All are always enabled.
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

func findFeatureFlags(*request) (listing[string], error) {
	return listing[string]{slices.Sorted(maps.Keys(featureFlags)), func(name string) string { return name }, func(name string) object {
		return object{"name": name, "desc": featureFlags[name], "state": "enabled", "stability": "required", "doc_url": "", "provided_by": "spoor"}
	}}, nil
}

func enableFeatureFlag(req *request) (any, error) {
	if name := req.Params["flag"]; featureFlags[name] == "" {
		return nil, httpport.BadRequest("there is no feature flag %q", name)
	}
	return nil, nil
}

// constant returns a handler whose response never changes.
func constant(result any) handler { return func(*request) (any, error) { return result, nil } }
