package routing

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/spoormq/spoor/internal/broker/message"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/record/field"
)

// consistentHash sends each key to one destination, by weighted rendezvous
// hashing. The choice depends only on the names and weights, so it is the same
// after a restart, and a new or removed binding moves only its own share.
type consistentHash[D any] struct {
	subject func(*message.Message) string
	shares  []share[D]
	// bound counts the shares by the name of their destination.
	bound map[string]int
}

type share[D any] struct {
	binding *Binding[D]
	seed    uint64
	// weight is 0 while an older binding has the same destination.
	weight float64
}

func newConsistentHash[D any](arguments field.Table) (Table[D], error) {
	header, byHeader := arguments.Get("hash-header")
	property, byProperty := arguments.Get("hash-property")
	t := &consistentHash[D]{subject: func(m *message.Message) string { return m.RoutingKey }, bound: map[string]int{}}
	switch name, isName := header.(string); {
	case byHeader && byProperty:
		return nil, errors.New("'hash-header' and 'hash-property' exclude each other")
	case byHeader && !isName:
		return nil, errors.New("'hash-header' must be a header's name")
	case byHeader:
		t.subject = func(m *message.Message) string {
			v, _ := m.Properties.Headers.Get(name)
			return message.Canonical(v)
		}
	case !byProperty:
	case property == "message_id":
		t.subject = func(m *message.Message) string { return m.Properties.MessageID }
	case property == "correlation_id":
		t.subject = func(m *message.Message) string { return m.Properties.CorrelationID }
	case property == "timestamp":
		t.subject = func(m *message.Message) string { return strconv.FormatInt(int64(m.Properties.Timestamp), 10) }
	default:
		return nil, errors.New("'hash-property' must be message_id, correlation_id or timestamp")
	}
	return t, nil
}

func (*consistentHash[D]) Check(key string, _ field.Table) error {
	if weight, err := strconv.Atoi(key); err != nil || weight < 1 {
		return fmt.Errorf("the binding key of a consistent-hash exchange is a weight, and must be a whole number above 0, not '%s'", key)
	}
	return nil
}

func (t *consistentHash[D]) Add(b *Binding[D]) {
	t.shares = append(t.shares, share[D]{binding: b, seed: xxhash.Sum64String(b.Name)})
	if t.bound[b.Name]++; t.bound[b.Name] == 1 {
		t.shares[len(t.shares)-1].weigh()
	}
}

func (t *consistentHash[D]) Remove(b *Binding[D]) {
	t.shares = Remove(t.shares, b.Number, func(s share[D]) record.Number { return s.binding.Number })
	if t.bound[b.Name]--; t.bound[b.Name] == 0 {
		delete(t.bound, b.Name)
	} else if i := slices.IndexFunc(t.shares, func(s share[D]) bool { return s.binding.Name == b.Name }); i >= 0 {
		t.shares[i].weigh()
	}
}

// weigh is for a destination's oldest share.
func (s *share[D]) weigh() { s.weight, _ = strconv.ParseFloat(s.binding.Key, 64) }

func (t *consistentHash[D]) Match(dst []D, m *message.Message, left *Budget) []D {
	*left -= Budget(len(t.shares))
	subject := t.subject(m)
	var winner *Binding[D]
	var best float64
	var digest xxhash.Digest
	for _, s := range t.shares {
		digest.ResetWithSeed(s.seed)
		_, _ = digest.WriteString(subject)
		uniform := (float64(digest.Sum64()>>12) + 0.5) / (1 << 52)
		// As -log(u) > 1-u, most shares are ruled out without a logarithm. The factor leaves room for rounding.
		if 2*s.weight < best*(1-uniform) {
			continue
		}
		if score := s.weight / -math.Log(uniform); score > best && s.binding.isLive() {
			winner, best = s.binding, score
		}
	}
	if winner == nil {
		return dst
	}
	return append(dst, winner.Destination)
}
