package definitions

import (
	"fmt"
	"strings"

	"github.com/spoormq/spoor/internal/broker"
)

// maxProblems is how many problems an error lists.
const maxProblems = 100

// findings collects a file's problems, which prevent the import, and its notes, which do not.
type findings struct {
	skipUnsupported bool
	problems        []string
	// skippable counts the problems that skipUnsupported would turn into notes.
	skippable int
	// notes are in the order found, and locations lists where in the file each applies.
	notes     []string
	locations map[string][]string
}

// problem records a reason why the file cannot be imported.
func (f *findings) problem(format string, args ...any) {
	f.problems = append(f.problems, fmt.Sprintf(format, args...))
}

// note records something that is ignored, and that does not affect where messages go.
func (f *findings) note(text, where string) {
	if f.locations == nil {
		f.locations = map[string][]string{}
	}
	if f.locations[text] == nil {
		f.notes = append(f.notes, text)
	}
	f.locations[text] = append(f.locations[text], where)
}

// unsupported records something that does affect messages, so it is skipped only with skipUnsupported.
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
		lines = append(lines, text+": "+strings.Join(f.locations[text], "; "))
	}
	return lines
}

// An invalidError is a broker.ErrInvalid that lists problems.
type invalidError string

func (r invalidError) Error() string { return string(r) }
func (invalidError) Unwrap() error   { return broker.ErrInvalid }

func (f *findings) err() error {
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
	return invalidError(text)
}
