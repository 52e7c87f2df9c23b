package broker

import (
	"errors"

	"github.com/spoormq/spoor/internal/text/pattern"
)

// Nearly every match of a pattern is quick, so it is first tried within the step, with a short time limit. If it exceeds
// that, the command returns errAgain before it has changed anything. The match is then offloaded with a request's full
// time limit, and the command starts again and finds the result.

// A matcher is a pattern.ShortBudget or a pattern.Budget.
type matcher interface {
	Match(p *pattern.Pattern, name string) (bool, error)
}

// slowMatches has one command's offloaded matches and their results.
type slowMatches struct {
	budget  pattern.Budget
	pending []func()
	results map[matchKey]any
}

// A matchKey is the same for the matches of one command that have the same result.
type matchKey struct {
	// patterns is comparable, and identifies one or more immutable patterns.
	patterns any
	name     string
}

// matchFor returns the result of match for c's command, or pattern.ErrSlow. match may use only what no step changes.
func matchFor[T any](c *Connection, key matchKey, match func(matcher) (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	if c.slow != nil {
		if r, ok := c.slow.results[key].(result); ok {
			return r.value, r.err
		}
	}
	value, err := match(c.matching)
	if errors.Is(err, pattern.ErrSlow) {
		if c.slow == nil {
			c.slow = &slowMatches{results: map[matchKey]any{}}
		}
		s := c.slow
		s.pending = append(s.pending, func() {
			value, err := match(&s.budget)
			s.results[key] = result{value, err}
		})
	}
	return value, err
}

// match is matchFor for one pattern.
func (c *Connection) match(p *pattern.Pattern, name string) (bool, error) {
	if p.IsQuick() {
		return p.Rematch(name), nil
	}
	return matchFor(c, matchKey{p, name}, func(m matcher) (bool, error) { return m.Match(p, name) })
}

// finishMatches gets the results that c's command is waiting for.
func (b *Broker) finishMatches(c *Connection) {
	if s := c.slow; s != nil && len(s.pending) > 0 {
		b.offload(func() {
			for _, match := range s.pending {
				match()
			}
			s.pending = nil
		})
	}
}
