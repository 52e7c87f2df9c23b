package pattern

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const (
	horizontalSpace = `\t \xa0`
	verticalSpace   = `\n-\r\x85`
)

var (
	// token matches one token: quoted text, an escape, a word boundary, a POSIX class, or any single
	// character.
	token = regexp.MustCompile(`^(?s:\\Q.*?(?:\\E|$)|\\g\d+|\\[gk]\{\w+\}|\\c.|\\.|\[\[:[<>]:\]\]|\[:\^?[a-z]+:\]|.)`)
	// classStart includes a leading ], which is a literal.
	classStart = regexp.MustCompile(`^\[\^?\]?`)
	comment    = regexp.MustCompile(`^\(\?#[^)]*\)`)
	// unsupportedGroup finds recursion, branch resets and backtracking verbs.
	unsupportedGroup = regexp.MustCompile(`^\((?:\?(?:R|[+-]?\d|&|P>|\|)|\*[A-Z])`)

	// Replacements for the PCRE tokens that regexp2 reads differently, outside and inside a character
	// class.
	outsideClass = map[string]string{
		`\h`: `[` + horizontalSpace + `]`, `\H`: `[^` + horizontalSpace + `]`, `\V`: `[^` + verticalSpace + `]`,
		`\R`: `(?>\r\n|[` + verticalSpace + `])`, `\N`: `[^\n]`, `\Z`: `(?=\n?\z)`, `\K`: `(?:)`,
		`\<`: `\x3c`, `\'`: `\x27`, `\E`: ``, `[[:<:]]`: `\b(?=\w)`, `[[:>:]]`: `\b(?<=\w)`,
	}
	insideClass = map[string]string{`\h`: horizontalSpace, `[`: `\[`, `\E`: ``}
	// regexp2 would read unsupportedEscapes as plain letters, or with another meaning than in PCRE.
	unsupportedEscapes = "CHLNRUVXglou"
)

// translate rewrites a pattern from PCRE's syntax to regexp2's, and refuses what it cannot.
func translate(text string) (string, error) {
	// Names are always read as UTF-8.
	text = strings.TrimPrefix(text, "(*UTF8)")
	var out strings.Builder
	for inClass := false; text != ""; {
		replacements := outsideClass
		if inClass {
			replacements = insideClass
		}
		t := token.FindString(text)
		replacement, replaced := replacements[t]
		switch {
		case replaced:
		case len(t) == 2 && t[0] == '\\' && strings.Contains(unsupportedEscapes, t[1:]), strings.HasPrefix(t, "[["):
			return "", fmt.Errorf("%s is not supported there", t)
		case inClass:
			inClass = t != "]"
		case t[0] == '[':
			t, inClass = classStart.FindString(text), true
		case len(t) > 2 && (strings.HasPrefix(t, `\g`) || strings.HasPrefix(t, `\k`)):
			replacement, replaced = `\k<`+strings.Trim(t[2:], "{}")+`>`, true
		case unsupportedGroup.MatchString(text):
			return "", errors.New("recursion, branch resets and backtracking verbs are not supported")
		case comment.MatchString(text):
			t = comment.FindString(text)
		}
		if !replaced {
			replacement = t
		}
		out.WriteString(replacement)
		text = text[len(t):]
	}
	return out.String(), nil
}
