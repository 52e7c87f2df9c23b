package definitions

import (
	"fmt"
	"strings"

	"github.com/spoormq/spoor/internal/broker"
)

// maxProblems is how many problems a refusal spells out.
const maxProblems = 100

// findings are what there is to say about a file.
type findings struct {
	skipUnsupported bool
	problems        []string
	// skippable counts the problems that skipUnsupported would turn into notes.
	skippable int
	// notes are in order, and places says what each is about.
	notes  []string
	places map[string][]string
}

// problem notes what keeps the file from being imported.
func (f *findings) problem(format string, args ...any) {
	f.problems = append(f.problems, fmt.Sprintf(format, args...))
}

// note notes what is left out, and makes no difference to where messages go.
func (f *findings) note(text, where string) {
	if f.places == nil {
		f.places = map[string][]string{}
	}
	if f.places[text] == nil {
		f.notes = append(f.notes, text)
	}
	f.places[text] = append(f.places[text], where)
}

// unsupported notes what does make a difference, so is left out only by consent.
func (f *findings) unsupported(why, where string) {
	if f.skipUnsupported {
		f.note(why+", so it is left out", where)
		return
	}
	f.skippable++
	f.problem("%s: %s", where, why)
}

func (f *findings) lines() []string {
	lines := []string{}
	for _, text := range f.notes {
		lines = append(lines, text+": "+strings.Join(f.places[text], "; "))
	}
	return lines
}

// A refusal is a broker.ErrInvalid that lists problems.
type refusal string

func (r refusal) Error() string { return string(r) }
func (refusal) Unwrap() error   { return broker.ErrInvalid }

func (f *findings) refusal() error {
	if len(f.problems) == 0 {
		return nil
	}
	text := "these definitions cannot be used, and nothing was changed:\n  " + strings.Join(f.problems[:min(len(f.problems), maxProblems)], "\n  ")
	if more := len(f.problems) - maxProblems; more > 0 {
		text += fmt.Sprintf("\n  and %d more", more)
	}
	if f.skippable > 0 {
		text += "\nTo import without what Spoor does not have, use spoor definitions import --skip-unsupported."
	}
	return refusal(text)
}
