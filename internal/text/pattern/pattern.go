// Package pattern matches names against the regular expressions that RabbitMQ
// takes in permissions, policies and its API, which have PCRE's syntax.
//
// Most are in Go's syntax too, and are matched in linear time. The rest, such as
// those that look ahead, need backtracking, and their time is limited.
package pattern

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"sync"
	"time"

	"github.com/dlclark/regexp2/v2"
)

const (
	// MaxLength is the longest pattern, in bytes.
	MaxLength = 8192
	// tryTime limits one try at a match, and budgetTime all the matches of a Budget.
	tryTime    = 50 * time.Millisecond
	budgetTime = time.Second
	// briefTime limits a try of a Brief, and all of them together.
	briefTime = time.Millisecond
)

func init() { regexp2.SetTimeoutCheckPeriod(briefTime) }

// A Pattern matches anywhere in a name unless it is anchored. It is safe for concurrent use.
type Pattern struct {
	text string
	// terms is the size of linear.
	terms int
	// Either linear is set, or the others are.
	linear           *regexp.Regexp
	limited          *regexp2.Regexp
	brief, unlimited func() *regexp2.Regexp
}

// Compile parses a pattern.
func Compile(text string) (*Pattern, error) {
	if len(text) > MaxLength {
		return nil, fmt.Errorf("it is longer than %d bytes", MaxLength)
	}
	if linear, err := regexp.Compile(text); err == nil {
		return &Pattern{text: text, terms: Terms(text), linear: linear}, nil
	}
	translated, err := translate(text)
	if err != nil {
		return nil, err
	}
	limited, err := regexp2.Compile(translated, regexp2.RE2, regexp2.OptionMaintainCaptureOrder())
	if err != nil {
		return nil, err
	}
	limited.MatchTimeout = tryTime
	return &Pattern{
		text: text, limited: limited,
		brief: sync.OnceValue(func() *regexp2.Regexp {
			brief := regexp2.MustCompile(translated, regexp2.RE2, regexp2.OptionMaintainCaptureOrder())
			brief.MatchTimeout = briefTime
			return brief
		}),
		unlimited: sync.OnceValue(func() *regexp2.Regexp {
			return regexp2.MustCompile(translated, regexp2.RE2, regexp2.OptionMaintainCaptureOrder(), regexp2.OptionMaxBacktrackingStackSize(-1))
		}),
	}, nil
}

// Terms returns the size of a pattern in Go's syntax, with a{9} as about 9, and 0 for any
// other text. A match takes at most that many steps for each byte.
func Terms(text string) int {
	parsed, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return 0
	}
	return countTerms(parsed)
}

func countTerms(r *syntax.Regexp) int {
	n := 1
	if r.Op == syntax.OpLiteral {
		n = len(r.Rune)
	}
	for _, sub := range r.Sub {
		n += countTerms(sub) * max(1, r.Min, r.Max)
	}
	return n
}

// IsQuick reports whether a match of p against any name or key takes a few milliseconds at worst.
func (p *Pattern) IsQuick() bool { return p.linear != nil && p.terms <= 1000 }

// Backtracks reports whether p is beyond Go's syntax. Only then can a match fail.
func (p *Pattern) Backtracks() bool { return p.linear == nil }

// Rematch matches a name that has once been matched within a Budget. That shows
// that the work is small, so it has no time limit, and a busy machine cannot
// change the answer.
func (p *Pattern) Rematch(name string) bool {
	if p.linear != nil {
		return p.linear.MatchString(name)
	}
	// Its only errors are those of limits.
	matched, _ := p.unlimited().MatchString(name)
	return matched
}

// A Budget limits the time that the matches of one request take together. The zero value is a full one.
type Budget struct{ spent time.Duration }

// Match reports whether p matches a name. An error means that time ran out, and
// must not be taken for no match.
func (b *Budget) Match(p *Pattern, name string) (bool, error) {
	if p.linear != nil {
		return p.linear.MatchString(name), nil
	}
	// The first try may have lost its time to a pause of the whole process.
	for try := 0; try < 2 && b.spent < budgetTime; try++ {
		start := time.Now()
		matched, err := p.limited.MatchString(name)
		if b.spent += min(time.Since(start), tryTime); err == nil {
			return matched, nil
		}
	}
	return false, fmt.Errorf("matching the pattern %.100q against %q takes too long", p.text, name)
}

// ErrSlow means that a Brief has run out of time. A Budget may still find the answer.
var ErrSlow = errors.New("the match needs more time")

// A Brief is for matches that others wait for, and limits them to a few milliseconds together. The zero value is a full one.
type Brief struct{ spent time.Duration }

// Match reports whether p matches a name. Its only error is ErrSlow.
func (b *Brief) Match(p *Pattern, name string) (bool, error) {
	// For a linear pattern, an estimate costs less than reading the clock, and comes in time.
	if b.spent += time.Duration(200 + p.terms*(1+len(name))); b.spent > briefTime {
		return false, ErrSlow
	}
	if p.linear != nil {
		return p.linear.MatchString(name), nil
	}
	start := time.Now()
	matched, err := p.brief().MatchString(name)
	if b.spent += time.Since(start); err != nil {
		return false, ErrSlow
	}
	return matched, nil
}
