package rabbitmq

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/spoormq/spoor/internal/record/field"
)

func FuzzAPropertiesKeyNamesItsOwnBinding(f *testing.F) {
	for _, key := range []string{"", "~", "x.*", "%2A", "a b+req", "a~b~", "%", "ü/#"} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, routingKey string) {
		for _, arguments := range []field.Table{nil, field.Table{}.With("a", routingKey)} {
			key := propertiesKey(routingKey, arguments)
			assert.Equal(t, key, canonicalKey(key))
		}
		once := canonicalKey(routingKey)
		assert.Equal(t, once, canonicalKey(once))
	})
}
