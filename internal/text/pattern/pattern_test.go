package pattern

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The expected results are those of Erlang's re module, which RabbitMQ uses.
var cases = []struct{ pattern, matches, misses string }{
	{`^(?!amq\.).*`, "orders", "amq.direct"},
	{`^(?!amq\.|.*\.dlq$)`, "a.dlq.b", "a.dlq"},
	{`(?<!\.dlq)$`, "jobs", "jobs.dlq"},
	{`^(?=.*a)(?=.*b)`, "ba", "aa"},
	{`(?i)^(?!AMQ)`, "x", "amq"},
	{`^(\w+)\.\1$`, "ab.ab", "ab.ba"},
	{`^(?<x>a)(b)\2\g1\g{2}\k{x}(?P=x)$`, "abbabaa", "abaabaa"},
	{`^a++b`, "aab", "b"},
	{`^(?>a|ab)c`, "ac", "abc"},
	{`^(a)?(?(1)b|c)$`, "ab", "ac"},
	{`^a\hb[\h]\H\Z`, "a b\tc", "ahbhH"},
	{`^a\Rb\N\V`, "a\r\nbcd", "aRbNV"},
	{`^a\Kb`, "ab", "aKb"},
	{`^(?!x)[a-c-[b]]$`, "b]", "a"},
	{`^(?!x)[]\h[:digit:]]+$`, "] 1", "h"},
	{`^(?!x)\Q\h[\E\h$`, `\h[ `, " [ "},
	{`^(?#[)\h$`, " ", "h"},
	{`^(?<a>b)\<a>(?!x)`, "b<a>", "bb"},
	{`(?x) ^ a \. b $`, "a.b", "a . b"},
	{`^(?!x)\d\w$`, "1a", "٣é"},
	{`^(?!x)[\w-.]+\-\_\y$`, "a-.-_y", "a/-_y"},
	{`^a{0,1001}$`, "aaa", "b"},
	{`[[:<:]]jobs[[:>:]]`, "eu.jobs.1", "eu.myjobs"},
	{`(*UTF8)^.$`, "é", "ab"},
}

func TestPCREPatternsMatchAsInRabbitMQ(t *testing.T) {
	t.Parallel()
	for _, c := range cases {
		p, err := Compile(c.pattern)
		require.NoError(t, err, c.pattern)
		require.True(t, p.Backtracks(), c.pattern)
		for name, want := range map[string]bool{c.matches: true, c.misses: false} {
			got, err := new(Budget).Match(p, name)
			require.NoError(t, err)
			require.Equal(t, want, got, "%s against %q", c.pattern, name)
			require.Equal(t, want, p.Rematch(name), "%s against %q", c.pattern, name)
		}
	}
}

func TestUnsupportedSyntaxIsRejected(t *testing.T) {
	t.Parallel()
	for _, text := range []string{`(`, `*`, `[a`, `a\`, `\X`, `[\H]`, `[a[[:<:]]]`, `a\g{-1}`, `(a(?R)?)`, `(a)(?1)`, `(?|a)`, `a(*SKIP)`, `\2(a)`, strings.Repeat("a", MaxLength+1)} {
		_, err := Compile(text)
		require.Error(t, err, text)
	}
}

func TestAMatchThatRunsOutOfTimeIsAnError(t *testing.T) {
	t.Parallel()
	name := strings.Repeat("a", 200) + "!"
	slow, err := Compile(`^(?!(a|aa)+\1$)`)
	require.NoError(t, err)
	matched, err := new(Budget).Match(slow, name)
	require.ErrorContains(t, err, "takes too long")
	require.False(t, matched)

	spent := Budget{spent: budgetTime}
	_, err = spent.Match(slow, "b")
	require.ErrorContains(t, err, "takes too long")

	// An ordinary pattern needs no budget, however badly it would backtrack.
	ordinary, err := Compile(`^(a|aa)+$`)
	require.NoError(t, err)
	matched, err = spent.Match(ordinary, name)
	require.NoError(t, err)
	require.False(t, matched)
}

// A look-ahead that always matches sends a pattern to the backtracking engine, and must not change its meaning.
func FuzzTranslate(f *testing.F) {
	for _, c := range cases {
		f.Add(c.pattern, c.matches)
	}
	f.Add(`^[a-c-[b]]\.[[:alpha:]]+$`, "b].x")
	f.Fuzz(func(t *testing.T, text, name string) {
		p, err := Compile(text)
		if err != nil || p.Backtracks() {
			return
		}
		other, err := Compile("(?=)" + text)
		if err != nil {
			return
		}
		if got, err := new(Budget).Match(other, name); err == nil {
			require.Equal(t, p.Rematch(name), got)
		}
	})
}

func TestLargePatternExceedsAShortBudgetButNotABudget(t *testing.T) {
	p, err := Compile(strings.Repeat("(a?){1000}", 5) + "b")
	require.NoError(t, err)
	name := strings.Repeat("a", 254) + "b"
	require.False(t, p.IsQuick())
	_, err = new(ShortBudget).Match(p, name)
	require.ErrorIs(t, err, ErrSlow)
	matched, err := new(Budget).Match(p, name)
	require.NoError(t, err)
	require.True(t, matched)
}
