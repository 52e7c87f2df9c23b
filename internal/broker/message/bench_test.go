package message

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/internal/record/field"
)

func BenchmarkHeaders(b *testing.B) {
	for _, count := range []int{0, 5, 50} {
		p := field.Properties{Present: field.HasHeaders}
		for i := range count {
			p.Headers = append(p.Headers, field.Field{Name: fmt.Sprint("header-", i), Value: fmt.Sprint("the value of header ", i)})
		}
		raw := field.AppendProperties(nil, &p)
		m, err := Begin(Envelope{RoutingKey: "jobs"}, raw, 0, Salt{}, "")
		require.NoError(b, err)
		letter, err := Restore(m.Payload, Changes{})
		require.NoError(b, err)
		letter.DeadLetter(Death{Queue: "jobs"}, Salt{})

		b.Run(fmt.Sprint("publish/", count), func(b *testing.B) {
			for b.Loop() {
				again, _ := Begin(m.Envelope, raw, 0, Salt{}, "")
				again.Release()
			}
		})
		for name, changes := range map[string]Changes{"stream/": {Stream: true}, "dead-letter/": {Overlay: letter.Payload}} {
			b.Run(fmt.Sprint(name, count), func(b *testing.B) {
				for c := new(Content); b.Loop(); {
					_ = c.Render(m.Payload, changes)
				}
			})
		}
	}
}
