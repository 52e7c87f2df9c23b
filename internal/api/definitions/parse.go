package definitions

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/spoormq/spoor/internal/text/textfile"
)

// provenanceFields are the top-level fields that only say where a file came from.
var provenanceFields = []string{
	"spoor_version", "rabbit_version", "rabbitmq_version", "product_name", "product_version", "rabbitmq_definition_format",
	"original_cluster_name", "original_vhost_name", "explanation",
}

// Queues returns the queues that a file defines for a virtual host.
func Queues(data []byte, vhost string) ([]Queue, error) {
	var found findings
	f := parse(data, &found)
	return slices.DeleteFunc(f.Queues, func(q Queue) bool { return q.VHost != "" && q.VHost != vhost }), found.err()
}

// HasUsers reports whether a file defines any user.
func HasUsers(data []byte) bool { return len(parse(data, &findings{}).Users) > 0 }

func parse(data []byte, found *findings) *File {
	f := &File{}
	sections, err := parseSections(data, found)
	if err != nil {
		found.problem("%v", err)
		return f
	}
	fields := len(sections)
	f.Users = section[user](sections, "users", found)
	f.VHosts = section[vhost](sections, "vhosts", found)
	f.Permissions = section[permission](sections, "permissions", found)
	f.TopicPermissions = section[topicPermission](sections, "topic_permissions", found)
	f.Parameters = section[parameter](sections, "parameters", found)
	f.GlobalParameters = section[parameter](sections, "global_parameters", found)
	f.Policies = section[policy](sections, "policies", found)
	f.Queues = section[Queue](sections, "queues", found)
	f.Exchanges = section[exchange](sections, "exchanges", found)
	f.Bindings = section[binding](sections, "bindings", found)
	if len(sections) == fields {
		found.problem("this JSON has no definitions: no users, vhosts, queues or the like, but the fields %q", slices.Sorted(maps.Keys(sections)))
	}
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		switch {
		case slices.Contains(provenanceFields, name) || isEmpty(sections[name]):
		case name == "metadata":
			found.note("the description, tags and default queue type of the vhost that was exported are left out", "the file")
		default:
			found.note(fmt.Sprintf("the field %q is unknown, and is ignored", name), "the file")
		}
	}
	return f
}

// parseSections returns a file's top-level fields.
func parseSections(data []byte, found *findings) (sections map[string]json.RawMessage, err error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("the file is larger than %s; import one vhost at a time", humanize.IBytes(MaxSize))
	}
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, errors.New("the file is empty")
	}
	err = json.Unmarshal(text, &sections)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d: this is not JSON: %w", 1+bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n")), err)
	} else if err != nil {
		return nil, errors.New("definitions are one JSON object, with lists such as users and queues in it")
	}
	clear(sections)
	err = json.Unmarshal(dropRepeatedFields(text, found), &sections)
	return sections, err
}

// section removes a list from sections, and decodes its items.
func section[T any](sections map[string]json.RawMessage, name string, found *findings) (items []T) {
	var list []json.RawMessage
	if raw, given := sections[name]; given && json.Unmarshal(raw, &list) != nil {
		found.problem("%s must be a list", name)
	}
	delete(sections, name)
	for i, raw := range list {
		var item T
		where := fmt.Sprintf("item %d of %s", i+1, name)
		var fields map[string]json.RawMessage
		if json.Unmarshal(raw, &fields) != nil || fields == nil {
			found.problem("%s must be an object", where)
			continue
		}
		if fields["name"] != nil {
			where += fmt.Sprintf(" (%s)", fields["name"])
		}
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](decodeKnown(raw, &item, where, found)); ok {
			found.problem("%s: %s must be %s, and not a JSON %s", where, wrong.Field, kindOf(wrong.Type), wrong.Value)
			continue
		}
		items = append(items, item)
	}
	return items
}

func kindOf(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Int64:
		return "a whole number"
	case reflect.Slice:
		return "a list"
	}
	return "an object"
}

// decodeKnown decodes an object into a struct by the exact names of its fields, as
// RabbitMQ does. encoding/json alone would take "Auto_Delete" for "auto_delete".
func decodeKnown[T any](raw json.RawMessage, item *T, where string, found *findings) error {
	return json.Unmarshal(knownFields(raw, reflect.TypeFor[T](), where, found), item)
}

// knownFields returns an object with only the fields that t has, and notes the other fields unless they are empty.
func knownFields(raw json.RawMessage, t reflect.Type, where string, found *findings) json.RawMessage {
	var fields map[string]json.RawMessage
	if t.Kind() != reflect.Struct || json.Unmarshal(raw, &fields) != nil {
		return raw
	}
	known, names := map[string]json.RawMessage{}, map[string]bool{}
	for _, f := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if names[name] = true; name != "" && fields[name] != nil {
			known[name] = knownFields(fields[name], f.Type, where, found)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		switch lower := strings.ToLower(name); {
		case known[name] != nil:
		case name != lower && names[lower]:
			found.note(fmt.Sprintf("the field %q is unknown, and is ignored; only %q counts", name, lower), where)
		case !isEmpty(fields[name]):
			found.note(fmt.Sprintf("the field %q is unknown, and is ignored", name), where)
		}
	}
	// This cannot fail, since the values were parsed from JSON.
	text, _ := json.Marshal(known)
	return text
}

func isEmpty(raw json.RawMessage) bool {
	return slices.Contains([]string{"null", "false", `""`, "[]", "{}"}, strings.Join(strings.Fields(string(raw)), ""))
}
