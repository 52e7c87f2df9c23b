package definitions

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// Each result is what RabbitMQ 4.2.5 exports after it has imported the same files.
func TestAnImportGivesWhatRabbitMQGives(t *testing.T) {
	t.Parallel()
	queue := func(vhostFields, fields string) string {
		return `{"vhosts":[{"name":"v"` + vhostFields + `}],"queues":[{"name":"q","vhost":"v"` + fields + `}]}`
	}
	user := func(fields string) string { return `{"users":[{"name":"u"` + fields + `}]}` }
	const (
		classic   = `"auto_delete":false,"arguments":{"x-queue-type":"classic"}`
		quorum    = `"auto_delete":false,"arguments":{"x-queue-type":"quorum"}`
		byDefault = `,"metadata":{"default_queue_type":"quorum"}`
	)
	for name, c := range map[string]struct{ before, file, want, note string }{
		"a field in another case":    {"", queue("", `,"Auto_Delete":true`), classic, `"Auto_Delete" is unknown, and is ignored; only "auto_delete" counts`},
		"a false one":                {"", queue("", `,"Durable":false`), `"durable":true,` + classic, `"Durable" is unknown`},
		"one in metadata":            {"", queue(`,"metadata":{"Default_Queue_Type":"quorum"}`, ""), classic, `"Default_Queue_Type" is unknown`},
		"tags in another case":       {"", user(`,"tags":"","Tags":"administrator"`), `"tags":[],"limits":{}}]`, `"Tags" is unknown`},
		"a repeated field":           {"", queue("", `,"auto_delete":false,"arguments":{"a":1,`+"\n"+`"a":{"b":2}},"auto_delete":true`), `false,"arguments":{"a":1,`, `"a" is repeated, and only its first value counts: line 2`},
		"a type":                     {"", queue("", `,"type":"quorum","arguments":{}`), classic, `"type" is ignored`},
		"a type and a default":       {"", queue(byDefault, `,"type":"classic"`), quorum, `"type" is ignored`},
		"a type that agrees":         {"", queue(byDefault, `,"type":"quorum"`), quorum, ""},
		"a default out of place":     {"", queue(`,"default_queue_type":"quorum"`, ""), classic, `"default_queue_type" is ignored`},
		"limits out of place":        {"", queue(`,"limits":{"max-queues":5}`, ""), `"parameters":[],`, `"limits" is ignored`},
		"a vhost again":              {`{"vhosts":[{"name":"v"` + byDefault + `}]}`, queue("", ""), classic, ""},
		"an old administrator":       {"", user(`,"administrator":true`), `"tags":["administrator"],"limits":{}}]`, ""},
		"tags outrank that":          {"", user(`,"administrator":true,"tags":""`), `"tags":[],"limits":{}}]`, ""},
		"a user's limits add up":     {user(`,"limits":{"max-channels":3}`), user(`,"limits":{"max-connections":2}`), `{"max-channels":3,"max-connections":2}`, ""},
		"an exchange named amq.":     {"", `{"exchanges":[{"name":"amq.direct","vhost":"/","type":"fanout"}]}`, `"exchanges":[]`, "left out"},
		"a standard exchange":        {"", `{"exchanges":[{"name":"amq.direct","vhost":"/","type":"direct"}]}`, `"exchanges":[]`, ""},
		"a binding from no exchange": {queue("", ""), `{"bindings":[{"source":"","vhost":"v","destination":"q","destination_type":"queue","routing_key":"k"}]}`, `"bindings":[]`, "left out"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newFixture(t)
			if c.before != "" {
				r.load(c.before, Options{})
			}
			notes := strings.Join(r.load(c.file, Options{}).Notes, "\n")
			assert.Contains(t, r.export(""), c.want)
			assert.Contains(t, notes, c.note)
			assert.Equal(t, c.note == "", notes == "", notes)
			r.reload(c.file)
		})
	}
}

func TestAnAdministratorGetsPermissionsInTheVirtualHostsThatAnImportAdds(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.load(`{"vhosts":[{"name":"old"}]}`, Options{})
	r.load(`{"vhosts":[{"name":"old"},{"name":"new"},{"name":"narrow"}],
		"permissions":[{"user":"guest","vhost":"narrow","configure":"","write":"","read":"^a"}]}`, Options{Administrator: "guest"})
	exported := r.export("")
	assert.Contains(t, exported, `{"user":"guest","vhost":"new","configure":".*","write":".*","read":".*"`)
	assert.Contains(t, exported, `{"user":"guest","vhost":"narrow","configure":"","write":"","read":"^a","powers":[]}`)
	assert.NotContains(t, exported, `"vhost":"old"`)
}
