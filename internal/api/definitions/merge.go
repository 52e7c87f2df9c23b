package definitions

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
)

// merge completes a translation with the parts that depend on the broker's current definitions.
func (t *translation) merge(b *broker.Broker, administrator string, pause func()) {
	t.mergeTopics(b, pause)
	t.mergeUserLimits(b, pause)
	t.replaceMetadata(b, pause)
	t.noteIgnoredTypes(b, pause)
	if administrator != "" {
		t.grantNewVHosts(b, administrator)
	}
}

// mergeTopics keeps a user's topic permissions for the exchanges that the file does not mention.
func (t *translation) mergeTopics(b *broker.Broker, pause func()) {
	keys := slices.SortedFunc(maps.Keys(t.topics), func(k, l broker.ParameterKey) int {
		return cmp.Or(cmp.Compare(k.Name, l.Name), cmp.Compare(k.VHost, l.VHost))
	})
	for _, key := range keys {
		pause()
		merged := ParameterMap[broker.TopicPatterns](b.Parameter(key))
		maps.Copy(merged, t.topics[key])
		t.setParameter(key.Component, key.VHost, key.Name, merged)
	}
}

// mergeUserLimits keeps a user's limits that the file does not mention.
func (t *translation) mergeUserLimits(b *broker.Broker, pause func()) {
	for _, u := range t.file.Users {
		pause()
		if len(u.Limits) > 0 {
			merged := ParameterMap[any](b.Parameter(broker.ParameterKey{Component: broker.UserLimits, Name: u.Name}))
			maps.Copy(merged, u.Limits)
			t.setParameter(broker.UserLimits, "", u.Name, merged)
		}
	}
}

// replaceMetadata gives each virtual host in the file exactly the file's metadata, except that an import never removes
// deletion protection.
func (t *translation) replaceMetadata(b *broker.Broker, pause func()) {
	for _, v := range t.file.VHosts {
		pause()
		m, old := v.effective(), b.Parameter(MetadataKey(v.Name))
		if m.Protected = m.Protected || ParameterValue[broker.Metadata](old).Protected; !m.IsZero() || old != nil {
			t.setParameter(broker.VHostMetadata, v.Name, "metadata", m)
		}
	}
}

// noteIgnoredTypes notes the queues whose actual type will differ from their field "type".
func (t *translation) noteIgnoredTypes(b *broker.Broker, pause func()) {
	defaults := map[string]string{}
	for _, v := range t.file.VHosts {
		defaults[v.Name] = v.effective().DefaultQueueType
	}
	for _, q := range t.file.Queues {
		pause()
		in := cmp.Or(t.targetVHost, q.VHost)
		if _, known := defaults[in]; !known {
			defaults[in] = ParameterValue[broker.Metadata](b.Parameter(MetadataKey(in))).DefaultQueueType
		}
		kind, _ := q.Arguments[queueType].(string)
		if kind == "" || kind == "undefined" {
			kind = cmp.Or(defaults[in], "classic")
		}
		if q.Type != "" && q.statedType() != kind {
			t.note(`the field "type" is ignored, as in RabbitMQ: x-queue-type, or else the vhost's default, decides a queue's type`,
				fmt.Sprintf("queue %q in vhost %q", q.Name, in))
		}
	}
}

// grantNewVHosts gives a user all permissions in the virtual hosts that the import adds, unless the file sets that
// user's permissions there.
func (t *translation) grantNewVHosts(b *broker.Broker, user string) {
	granted := map[string]bool{}
	for _, g := range t.Grants {
		granted[g.VHost] = granted[g.VHost] || g.User == user
	}
	for _, name := range t.VHosts {
		if b.VHostRecord(name) == 0 && !granted[name] {
			t.Grants = append(t.Grants, broker.GrantDefinition{Grant: record.FullGrant(user, name), SetsPowers: true})
		}
	}
}
