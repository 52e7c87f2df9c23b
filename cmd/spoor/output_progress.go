package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/spoormq/spoor/replay"
)

// Quick work shows no progress. A terminal's line is redrawn in place, so it is updated more often than a file, which gets a new
// line each time.
const (
	meterDelay            = time.Second
	meterTerminalInterval = 100 * time.Millisecond
	meterFileInterval     = 5 * time.Second
)

// A progressMeter shows the progress of long work on standard error. Standard output is written through it, so that the two never
// share a line.
type progressMeter struct {
	out, errOut io.Writer
	terminal    bool
	next        time.Time
	drawn       bool
}

func newProgressMeter(out, errOut io.Writer) *progressMeter {
	return &progressMeter{out: out, errOut: errOut, terminal: isTerminal(errOut), next: time.Now().Add(meterDelay)}
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

func (m *progressMeter) show(p replay.Progress) { m.showCounting("records", p) }

func (m *progressMeter) showCounting(unit string, p replay.Progress) {
	if p.Note != "" {
		m.clear()
		fmt.Fprintln(m.errOut, "Note:", printable(p.Note)+".")
	}
	if p.Done >= p.Total {
		m.clear()
		return
	}
	if time.Now().Before(m.next) {
		return
	}
	text := fmt.Sprintf("%s: %d%% of %s %s", printable(p.Task), p.Done*100/p.Total, formatCount(p.Total), unit)
	if m.terminal {
		fmt.Fprint(m.errOut, "\r", text, "\x1b[K")
		m.next, m.drawn = time.Now().Add(meterTerminalInterval), true
	} else {
		fmt.Fprintln(m.errOut, text)
		m.next = time.Now().Add(meterFileInterval)
	}
}

func (m *progressMeter) clear() {
	if m.drawn {
		fmt.Fprint(m.errOut, "\r\x1b[K")
		m.drawn = false
	}
}

func (m *progressMeter) Write(b []byte) (int, error) {
	m.clear()
	return m.out.Write(b)
}
