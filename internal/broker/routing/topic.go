package routing

import (
	"math"
	"strings"

	"github.com/spoormq/spoor/internal/broker/message"
)

// topic keeps the patterns in a trie of words, and runs it as an NFA: for each word of a key it computes the set of all nodes that
// the key can have reached. So the cost depends on the patterns that still match, and no pattern can cause backtracking.
type topic[D any] struct {
	anyBinding
	root node[D]
	// step numbers the sets. reached is the previous set, and next the one being built.
	step          uint64
	reached, next []*node[D]
	// messageStart is the last step before the current message.
	messageStart uint64
}

type node[D any] struct {
	// Most nodes have at most one literal child, which needs no map.
	word       string
	afterWord  *node[D]
	moreWords  map[string]*node[D]
	star, hash *node[D]
	// loops means that this node follows a #, and so matches any further word.
	loops    bool
	bindings bindings[D]
	// step is the last set that the node joined, and matched is the last in which its bindings were appended. A message with many
	// keys must not append them again for each key.
	step, matched uint64
}

// words splits a key or a pattern. The empty one has no words, not one empty word.
func words(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

func (n *node[D]) child(word string) *node[D] {
	switch word {
	case "*":
		return n.star
	case "#":
		return n.hash
	}
	return n.after(word)
}

func (n *node[D]) after(word string) *node[D] {
	if n.afterWord != nil && n.word == word {
		return n.afterWord
	}
	return n.moreWords[word]
}

// setChild adds a child that n lacks, or with nil removes one.
func (n *node[D]) setChild(word string, child *node[D]) {
	switch {
	case word == "*":
		n.star = child
	case word == "#":
		n.hash = child
	case child == nil && n.afterWord != nil && n.word == word:
		n.word, n.afterWord = "", nil
	case child == nil:
		delete(n.moreWords, word)
	case n.afterWord == nil:
		n.word, n.afterWord = word, child
	case n.moreWords == nil:
		n.moreWords = map[string]*node[D]{word: child}
	default:
		n.moreWords[word] = child
	}
}

func (t *topic[D]) Add(b *Binding[D]) {
	n := &t.root
	for _, word := range words(b.Key) {
		if n.child(word) == nil {
			n.setChild(word, &node[D]{loops: word == "#"})
		}
		n = n.child(word)
	}
	n.bindings = append(n.bindings, b)
}

func (t *topic[D]) Remove(b *Binding[D]) { t.root.remove(words(b.Key), b) }

// remove deletes b from the subtree of n, and reports whether n is now empty.
func (n *node[D]) remove(path []string, b *Binding[D]) bool {
	if len(path) == 0 {
		n.bindings = n.bindings.without(b)
	} else if n.child(path[0]).remove(path[1:], b) {
		n.setChild(path[0], nil)
	}
	return len(n.bindings) == 0 && n.afterWord == nil && len(n.moreWords) == 0 && n.star == nil && n.hash == nil
}

func (t *topic[D]) Match(dst []D, m *message.Message, left *Budget) []D {
	t.messageStart = t.step
	Keys(m, func(key string) { dst = t.matchKey(dst, key, left) })
	return dst
}

func (t *topic[D]) matchKey(dst []D, key string, left *Budget) []D {
	if *left < 0 {
		return dst
	}
	t.advance()
	t.reach(&t.root)
	for more := key != ""; more && len(t.next) > 0; {
		if *left -= Budget(len(t.next)); *left < 0 {
			return dst
		}
		var word string
		word, key, more = strings.Cut(key, ".")
		t.advance()
		for _, n := range t.reached {
			if n.loops {
				t.reach(n)
			}
			t.reach(n.after(word))
			t.reach(n.star)
		}
	}
	*left -= Budget(len(t.next))
	for _, n := range t.next {
		if n.matched <= t.messageStart {
			n.matched, dst = t.step, n.bindings.appendTo(dst)
		}
	}
	return dst
}

func (t *topic[D]) advance() {
	t.step++
	t.reached, t.next = t.next, t.reached[:0]
}

// reach adds n to the next set, and the nodes that follow it by a # that matches no word.
func (t *topic[D]) reach(n *node[D]) {
	for ; n != nil && n.step != t.step; n = n.hash {
		n.step = t.step
		t.next = append(t.next, n)
	}
}

// Pattern is one topic pattern, for use outside an exchange. It is not safe
// for concurrent use.
type Pattern struct{ table topic[struct{}] }

// NewPattern returns the pattern that a topic binding with this key would be.
func NewPattern(key string) *Pattern {
	p := &Pattern{}
	p.table.Add(&Binding[struct{}]{Key: key})
	return p
}

// Matches reports whether a routing key matches the pattern.
func (p *Pattern) Matches(key string) bool {
	p.table.messageStart = p.table.step
	return len(p.table.matchKey(nil, key, new(Budget(math.MaxInt64)))) > 0
}
