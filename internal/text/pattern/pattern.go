// Package pattern matches names against the PCRE regular expressions that RabbitMQ accepts in permissions,
// policies and its API.
//
// Most patterns are also valid in Go's syntax, and are matched in linear time. The rest, such as those
// with look-ahead, are translated (syntax.go) for a backtracking engine, which runs under a time limit.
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
	// attemptTime limits one attempt at a match, and budgetTime all the matches of a Budget.
	attemptTime = 50 * time.Millisecond
	budgetTime  = time.Second
	// shortBudgetTime limits each match of a ShortBudget, and all of them together.
	shortBudgetTime = time.Millisecond
)

func init() { regexp2.SetTimeoutCheckPeriod(shortBudgetTime) }

// A Pattern matches anywhere in a name unless it is anchored. It is safe for concurrent use.
type Pattern struct {
	text string
	// terms is the size of linear.
	terms int
	// Either linear is set, or the three backtracking forms are, which differ in their time limit.
	linear           *regexp.Regexp
	limited          *regexp2.Regexp
	short, unlimited func() *regexp2.Regexp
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
	limited.MatchTimeout = attemptTime
	return &Pattern{
		text: text, limited: limited,
		short: sync.OnceValue(func() *regexp2.Regexp {
			brief := regexp2.MustCompile(translated, regexp2.RE2, regexp2.OptionMaintainCaptureOrder())
			brief.MatchTimeout = shortBudgetTime
			return brief
		}),
		unlimited: sync.OnceValue(func() *regexp2.Regexp {
			return regexp2.MustCompile(translated, regexp2.RE2, regexp2.OptionMaintainCaptureOrder(), regexp2.OptionMaxBacktrackingStackSize(-1))
		}),
	}, nil
}

// Terms returns the size of a pattern, counting a{9} as about 9, or 0 if it is not valid in Go's syntax. A
// match takes at most that many steps per byte.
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

// Backtracks reports whether p needs the backtracking engine. Only then can a Budget's match return an
// error.
func (p *Pattern) Backtracks() bool { return p.linear == nil }

// Rematch matches a name that has already been matched within a Budget. Since the work is known to be
// small, it has no time limit, so a busy machine cannot change the result.
func (p *Pattern) Rematch(name string) bool {
	if p.linear != nil {
		return p.linear.MatchString(name)
	}
	// The only errors come from limits, and this form has none.
	matched, _ := p.unlimited().MatchString(name)
	return matched
}

// A Budget limits the total time of one request's matches. The zero value is an unspent budget.
type Budget struct{ spent time.Duration }

// Match reports whether p matches a name. An error means that time ran out, and
// must not be taken for no match.
func (b *Budget) Match(p *Pattern, name string) (bool, error) {
	if p.linear != nil {
		return p.linear.MatchString(name), nil
	}
	// Retry once, since the first attempt may have timed out during a pause of the whole process.
	for try := 0; try < 2 && b.spent < budgetTime; try++ {
		start := time.Now()
		matched, err := p.limited.MatchString(name)
		if b.spent += min(time.Since(start), attemptTime); err == nil {
			return matched, nil
		}
	}
	return false, fmt.Errorf("matching the pattern %.100q against %q takes too long", p.text, name)
}

// ErrSlow means that a ShortBudget ran out of time. The match may still succeed within a Budget.
var ErrSlow = errors.New("the match needs more time")

// A ShortBudget is for matches that block other clients, and limits their total time to a few
// milliseconds. The zero value is an unspent budget.
type ShortBudget struct{ spent time.Duration }

// Match reports whether p matches a name. Its only error is ErrSlow.
func (b *ShortBudget) Match(p *Pattern, name string) (bool, error) {
	// Charge a linear pattern's estimated cost in advance. That is cheaper than reading the clock, and
	// stops a slow match before it starts.
	if b.spent += time.Duration(200 + p.terms*(1+len(name))); b.spent > shortBudgetTime {
		return false, ErrSlow
	}
	if p.linear != nil {
		return p.linear.MatchString(name), nil
	}
	start := time.Now()
	matched, err := p.short().MatchString(name)
	if b.spent += time.Since(start); err != nil {
		return false, ErrSlow
	}
	return matched, nil
}
