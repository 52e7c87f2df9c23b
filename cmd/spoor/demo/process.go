package demo

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
)

// A broker is a child process that serves the demo's directory.
type broker struct {
	*exec.Cmd
	address string
	// stderrDone is closed once its standard error has ended.
	stderrDone chan struct{}
}

func (s *demo) command(line string) *exec.Cmd {
	return exec.CommandContext(s.ctx, s.Program, append(strings.Fields(line), "--data", s.dir)...)
}

// output runs a command that must succeed, and returns its standard output.
func (s *demo) output(stdin, line string) (text string) {
	s.do(func() error {
		cmd := s.command(line)
		cmd.Stdin = strings.NewReader(stdin)
		out, err := cmd.Output()
		if failure, ok := errors.AsType[*exec.ExitError](err); ok {
			return fmt.Errorf("spoor %s: %w: %s", line, err, failure.Stderr)
		}
		text = string(out)
		return err
	})
	return text
}

// startBroker returns once the broker serves, on ports that the system picks.
func (s *demo) startBroker() {
	s.do(func() error {
		b := &broker{Cmd: s.command("serve --json --amqp 127.0.0.1:0 --http 127.0.0.1:0"), stderrDone: make(chan struct{})}
		stderr, err := b.StderrPipe()
		if err == nil {
			err = b.Start()
		}
		if err != nil {
			return err
		}
		var lastLine string
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			var entry struct{ Msg, AMQP string }
			if lastLine = lines.Text(); json.Unmarshal(lines.Bytes(), &entry) == nil && entry.Msg == "ready" {
				s.broker, b.address = b, entry.AMQP
				go func() {
					defer close(b.stderrDone)
					_, _ = io.Copy(io.Discard, stderr)
				}()
				return nil
			}
		}
		return fmt.Errorf("the broker did not start: %s: %w", lastLine, b.Wait())
	})
}

// stopBroker signals the broker, if one is running, and waits for it, even after an error.
func (s *demo) stopBroker(signal os.Signal) {
	b := s.broker
	if s.broker = nil; b == nil {
		return
	}
	// If the broker has already exited, Wait reports how.
	_ = b.Process.Signal(signal)
	<-b.stderrDone
	if err := b.Wait(); err != nil && signal != os.Kill {
		s.do(func() error { return fmt.Errorf("the broker did not stop cleanly: %w", err) })
	}
}
