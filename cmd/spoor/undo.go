package main

import (
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
)

// undoCommand returns the command line of a replay on the same broker. It has no password.
func (g *globals) undoCommand(parameters map[string]string) string {
	words := []string{"spoor", "replay"}
	if server, err := url.Parse(g.server); g.server != "" && err == nil {
		if server.User != nil {
			server.User = url.User(server.User.Username())
		}
		words = append(words, "--server", shellWord(server.String()))
	} else if dir, err := filepath.Abs(g.data); err == nil {
		words = append(words, "--data", shellWord(dir))
	}
	for _, name := range []string{"vhost", "queue", "exchange", "type", "since", "until", "to"} {
		if value := parameters[name]; value != "" {
			words = append(words, "--"+name, shellWord(value))
		}
	}
	if parameters["to_original_exchange"] == "true" {
		words = append(words, "--to-original-exchange")
	}
	return strings.Join(append(words, "--execute"), " ")
}

var plainWord = regexp.MustCompile(`^[\w@%+:,./-]+$`)

// shellWord quotes text for a shell. Text that a terminal must not get as it is uses the escapes of $'…'.
func shellWord(text string) string {
	switch {
	case plainWord.MatchString(text):
		return text
	case printable(text) == text:
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	word := []byte("$'")
	for _, b := range []byte(text) {
		word = fmt.Appendf(word, `\x%02x`, b)
	}
	return string(word) + "'"
}
