package rabbitmq

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/record/field"
)

// The parameter "filter" looks for a text in the searchedFields that an item has. It also selects an item by the name of
// one of its searchedFlags that is set.
var (
	searchedFields = []string{
		"name", "vhost", "type", "policy", "operator_policy", "arguments",
		"source", "destination", "routing_key",
		"user", "user_provided_name", "state", "ssl_protocol", "client_properties.product", "connection_details.user_provided_name",
		"consumer_tag", "queue.name", "queue.vhost", "activity_status",
		"channel_details.user", "channel_details.connection_name", "channel_details.user_provided_name",
		"tags", "description", "configure", "write", "read", "powers", "exchange", "pattern", "apply-to", "definition",
	}
	searchedFlags = []string{"stuck", "paused", "durable", "auto_delete", "exclusive", "internal", "active"}
)

// search applies the parameters vhost and filter, which RabbitMQ does not have.
func (l *listing[T]) search(query url.Values) (err error) {
	vhost, text := query.Get("vhost"), strings.ToLower(strings.TrimSpace(query.Get("filter")))
	if vhost == "" && text == "" {
		return nil
	}
	show := l.show
	if l.searched != nil {
		show = l.searched
	}
	l.items = slices.DeleteFunc(l.items, func(item T) bool {
		o := show(item)
		switch {
		case vhost == "":
		case l.inVHost != nil:
			if !l.inVHost(item, vhost) {
				return true
			}
		case vhostOf(o) == nil:
			err = httpport.BadRequest("vhost: the items of this list are in no virtual host")
		case vhostOf(o) != vhost:
			return true
		}
		return text != "" && !matchesFilter(o, text)
	})
	return err
}

func vhostOf(o object) any {
	if vhost, ok := o["vhost"]; ok {
		return vhost
	}
	return fieldAt(o, "queue.vhost")
}

// matchesFilter takes a text in lower case.
func matchesFilter(o object, text string) bool {
	if flag := strings.ReplaceAll(text, "-", "_"); slices.Contains(searchedFlags, flag) && o[flag] == true {
		return true
	}
	return slices.ContainsFunc(searchedFields, func(path string) bool { return containsText(fieldAt(o, path), text) })
}

func containsText(v any, text string) bool {
	switch v := v.(type) {
	case nil:
		return false
	case string:
		return strings.Contains(strings.ToLower(v), text)
	case []string:
		return slices.ContainsFunc(v, func(s string) bool { return containsText(s, text) })
	case table:
		return containsText(field.Table(v).ToJSON(field.MarkFloats), text)
	case object:
		for name, inner := range v {
			if containsText(name, text) || containsText(inner, text) {
				return true
			}
		}
		return false
	}
	return containsText(fmt.Sprint(v), text)
}
