package broker

import (
	"testing"

	"github.com/spoormq/spoor/internal/record/field"
)

// FuzzArguments reads a table as the arguments of a queue and of each type of exchange.
// What is accepted must mean the same once it has been through the log.
func FuzzArguments(f *testing.F) {
	for _, seed := range []field.Table{
		{{Name: "x-queue-type", Value: "stream"}, {Name: "x-max-age", Value: "7D"}},
		{{Name: "x-delayed-retry-type", Value: "all"}, {Name: "x-delayed-retry-min", Value: int32(5)}, {Name: "x-max-priority", Value: int8(3)}},
		{{Name: "x-delayed-type", Value: "x-consistent-hash"}, {Name: "hash-header", Value: "h"}},
		{{Name: "x-cache-size", Value: "10"}, {Name: "x-cache-ttl", Value: int64(1)}, {Name: "alternate-exchange", Value: "a"}},
	} {
		f.Add(field.AppendTable(nil, seed))
	}
	v := newVHost(1, "/")
	f.Fuzz(func(t *testing.T, data []byte) {
		given, err := field.ParseTable(data)
		if err != nil {
			return
		}
		logged := decodeArguments(encodeArguments(given))
		if s, _, problem := parseQueue("q", given); problem == nil {
			again, _, problem := parseQueue("q", logged)
			if problem != nil || again != s || min(s.ttl, s.expires, s.maxAge, s.maxLength, s.maxBytes, s.retryMin) < none {
				t.Fatalf("%v means %+v, and then %+v, %v", given, s, again, problem)
			}
		}
		for _, exchangeType := range []string{"topic", "x-consistent-hash", delayingType, deduplicatingType} {
			s, problem := parseExchange(v, "x", exchangeType, given)
			again, laterProblem := parseExchange(v, "x", exchangeType, logged)
			if problem == nil && (laterProblem != nil || again.table == nil || s.cacheSize != again.cacheSize || s.cacheTTL < 0) {
				t.Fatalf("%v means %+v, and then %+v, %v", given, s, again, laterProblem)
			}
		}
	})
}
