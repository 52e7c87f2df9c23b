package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// Names, ids and bodies are chosen by clients. All output of them goes through this file, so that none reaches a terminal as a
// control code.

// printable returns s with an escape for each character that does not print.
// A byte that is not UTF-8 becomes U+FFFD, as it does in JSON.
func printable(s string) string { return escape(s, "") }

// printableLines is printable for a text that keeps its line breaks and tabs.
func printableLines(s string) string { return escape(s, "\n\t") }

func escape(s, except string) string {
	if isPlain(s) {
		return s
	}
	var b strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) || strings.ContainsRune(except, r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// isPlain reports whether all bytes of s are printable ASCII.
func isPlain(s string) bool {
	for i := range len(s) {
		if s[i] < ' ' || s[i] > '~' {
			return false
		}
	}
	return true
}

// quote is printable for a name within a sentence. It adds quotes if the name is empty, or has spaces, commas or escapes.
func quote(s string) string {
	if s != "" && !needsQuotes(s) {
		return printable(s)
	}
	return strconv.Quote(string([]rune(s)))
}

func needsQuotes(s string) bool {
	for _, r := range s {
		if r <= ' ' || r == '"' || r == '\\' || r == ',' || r > '~' && !unicode.IsPrint(r) {
			return true
		}
	}
	return false
}

// jsonLines writes one JSON value per line.
type jsonLines struct {
	out     io.Writer
	line    bytes.Buffer
	encoder *json.Encoder
}

func newJSONLines(out io.Writer) *jsonLines {
	j := &jsonLines{out: out}
	j.encoder = json.NewEncoder(&j.line)
	j.encoder.SetEscapeHTML(false)
	return j
}

func (j *jsonLines) write(v any) error {
	j.line.Reset()
	if err := j.encoder.Encode(v); err != nil {
		return err
	}
	_, err := j.out.Write(escapeJSON(j.line.Bytes()))
	return err
}

// escapeJSON escapes what encoding/json lets through: DEL, the C1 controls and
// the marks that reorder text. They can only be inside strings.
func escapeJSON(line []byte) []byte {
	if !hasAboveTilde(line) {
		return line
	}
	var escaped []byte
	for _, r := range string(line) {
		if r <= '~' || unicode.IsPrint(r) && r != utf8.RuneError {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}

// hasAboveTilde tests eight bytes at a time. Adding 1 to DEL sets its high bit, which all later bytes have already.
func hasAboveTilde(b []byte) bool {
	var all uint64
	for ; len(b) >= 8; b = b[8:] {
		word := binary.LittleEndian.Uint64(b)
		all |= word | (word + 0x0101010101010101)
	}
	return all&0x8080808080808080 != 0 || slices.ContainsFunc(b, func(c byte) bool { return c > '~' })
}

// report prints a command's single result: as JSON, or as a formatted line of text.
func (g *globals) report(cmd *cobra.Command, result any, format string, args ...any) error {
	if g.json {
		return newJSONLines(cmd.OutOrStdout()).write(result)
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), printable(fmt.Sprintf(format, args...)))
	return err
}

// printResult prints a result as JSON, or else with printText. A failed write of text is left for out to report when it is flushed.
func printResult[T any](g *globals, out io.Writer, result T, printText func(io.Writer, T)) error {
	if g.json {
		return newJSONLines(out).write(result)
	}
	printText(out, result)
	return nil
}
