// Package process runs a broker as a child process for a benchmark, and measures its CPU time, memory
// (usage.go) and metrics (metrics.go).
//
// It is not a promised API.
package process

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/wal/logdir"
)

// A Launcher starts a broker on a temporary data directory.
type Launcher struct {
	// Command returns the command line that runs the broker in the foreground, without forking, with its
	// data in dir and the guest login on 127.0.0.1:port.
	Command func(dir string, port int) []string
	Port    int
	// Dir is where the data goes. It should be on the disk that is to be measured.
	Dir string
	// Spoor means that the broker has Spoor's metrics and data directory layout.
	Spoor bool
	// Valkey means that the broker speaks Valkey's protocol, and not AMQP.
	Valkey bool
}

// Spoor returns a launcher for this executable. serve is its subcommand, with any extra flags.
func Spoor(dir string, port int, serve ...string) (*Launcher, error) {
	self, err := os.Executable()
	return &Launcher{Dir: dir, Port: port, Spoor: true, Command: func(dir string, port int) []string {
		return slices.Concat([]string{self}, serve, []string{"--data", dir, "--amqp", "127.0.0.1:" + strconv.Itoa(port), "--http", "127.0.0.1:0"})
	}}, err
}

// Peer returns a launcher for another broker. program takes the arguments of bench/rabbitmq.sh.
func Peer(dir string, port int, program string) (*Launcher, error) {
	_, err := exec.LookPath(program)
	return &Launcher{Dir: dir, Port: port, Command: func(dir string, port int) []string {
		return []string{program, dir, strconv.Itoa(port), "0"}
	}}, err
}

// Valkey returns a launcher for a Valkey. program takes the arguments of bench/valkey.sh.
func Valkey(dir string, port int, program string) (*Launcher, error) {
	_, err := exec.LookPath(program)
	return &Launcher{Dir: dir, Port: port, Valkey: true, Command: func(dir string, port int) []string {
		return []string{program, dir, strconv.Itoa(port)}
	}}, err
}

const (
	startLimit = 10 * time.Minute
	retryEvery = 2 * time.Millisecond
	outputTail = 2 << 10
)

// Broker is a launched broker.
type Broker struct {
	launcher *Launcher
	address  string
	dir      string
	DataDir  string
	cmd      *exec.Cmd
	exited   chan struct{}
	// StartTime is the time from the latest start, at began, until a client could log in.
	began     time.Time
	StartTime time.Duration
}

// Launch starts a broker and returns once a client can log in. The caller must call Discard.
func (l *Launcher) Launch(ctx context.Context) (*Broker, error) {
	dir, err := os.MkdirTemp(l.Dir, "spoor-bench-")
	if err != nil {
		return nil, err
	}
	p := l.Prepare(dir)
	if err := p.Serve(ctx); err != nil {
		return nil, errors.Join(err, p.Discard())
	}
	return p, nil
}

// Prepare returns a broker that is not started yet, with its files under dir.
func (l *Launcher) Prepare(dir string) *Broker {
	return &Broker{launcher: l, address: net.JoinHostPort("127.0.0.1", strconv.Itoa(l.Port)), dir: dir, DataDir: filepath.Join(dir, "data")}
}

// Serve starts the broker, and returns once a client can log in.
func (p *Broker) Serve(ctx context.Context) error {
	if err := p.Start(); err != nil {
		return err
	}
	return p.AwaitLogin(ctx)
}

// AwaitLogin returns once a client can log in.
func (p *Broker) AwaitLogin(ctx context.Context) error {
	return p.Retry(ctx, func(ctx context.Context) (err error) {
		var c interface{ Close() }
		if p.launcher.Valkey {
			c, err = client.DialValkey(ctx, p.URL(), client.DefaultTimeout)
		} else {
			c, err = p.Dial(ctx)
		}
		if err == nil {
			p.StartTime = time.Since(p.began)
			c.Close()
		}
		return err
	})
}

// Start starts the process, and does not wait for it to serve.
func (p *Broker) Start() error {
	p.began = time.Now()
	// The load must never reach some other broker that has the port.
	probe, err := net.Listen("tcp", p.address)
	if err != nil {
		return fmt.Errorf("%w; choose another port", err)
	}
	probe.Close()

	output, err := os.Create(p.outputPath())
	if err != nil {
		return err
	}
	defer output.Close()
	args := p.launcher.Command(p.DataDir, p.launcher.Port)
	cmd, exited := exec.Command(args[0], args[1:]...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd, p.exited = cmd, exited
	go func() { _ = cmd.Wait(); close(exited) }()
	return nil
}

func (p *Broker) outputPath() string { return filepath.Join(p.dir, "output") }

// URL returns the URL for the broker's clients.
func (p *Broker) URL() string {
	if p.launcher.Valkey {
		return client.ValkeyScheme + "://" + p.address
	}
	return "amqp://" + p.address
}

// IsSpoor reports whether the broker has Spoor's metrics and data directory layout.
func (p *Broker) IsSpoor() bool { return p.launcher.Spoor }

// Segments returns the numbers of a Spoor's segments that are not archived, in order.
func (p *Broker) Segments() (numbers []uint64, _ error) {
	files, err := os.ReadDir(filepath.Join(p.DataDir, "log"))
	for _, file := range files {
		if n, ok := logdir.ParseNumberName(file.Name()); ok {
			numbers = append(numbers, n)
		}
	}
	if err == nil && numbers == nil {
		err = fmt.Errorf("the log in %s has no segments", p.DataDir)
	}
	return numbers, err
}

// Program returns the path of the broker's executable.
func (p *Broker) Program() string { return p.cmd.Path }

// PID returns the process id of the latest start.
func (p *Broker) PID() int { return p.cmd.Process.Pid }

// Dial calls [client.Dial] for the broker.
func (p *Broker) Dial(ctx context.Context, setup ...wire.Method) (*client.Conn, error) {
	return client.Dial(ctx, p.URL(), client.DefaultTimeout, setup...)
}

// Retry repeats an attempt on a broker that is starting, until it succeeds. The
// pause grows with the wait, which keeps the cost low and the timing within 1%.
func (p *Broker) Retry(ctx context.Context, attempt func(context.Context) error) error {
	for began := time.Now(); ; {
		err := attempt(ctx)
		if err == nil {
			return nil
		}
		if time.Since(began) > startLimit {
			return fmt.Errorf("%s was not serving after %v: %w", p.cmd.Path, startLimit, err)
		}
		select {
		case <-time.After(max(retryEvery, time.Since(began)/100)):
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-p.exited:
			output, _ := os.ReadFile(p.outputPath())
			return fmt.Errorf("%s ended with %v before it served; its last output:\n%s",
				p.cmd.Path, p.cmd.ProcessState, Tail(output))
		}
	}
}

// HasExited reports whether the process has ended.
func (p *Broker) HasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// SendKill sends SIGKILL, and does not wait.
func (p *Broker) SendKill() {
	_ = p.cmd.Process.Kill() // it fails only if the process has ended
}

// Kill sends SIGKILL, and waits until the process is gone.
func (p *Broker) Kill() {
	if p.cmd != nil {
		p.SendKill()
		<-p.exited
	}
}

// Stop sends SIGTERM, and waits for a clean end.
func (p *Broker) Stop(ctx context.Context) error {
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-p.exited:
	}
	if !p.cmd.ProcessState.Success() {
		return fmt.Errorf("%s ended with %v when it was stopped", p.cmd.Path, p.cmd.ProcessState)
	}
	return nil
}

// Suspend freezes the process.
func (p *Broker) Suspend() error { return p.cmd.Process.Signal(syscall.SIGSTOP) }

// Resume undoes Suspend.
func (p *Broker) Resume() error { return p.cmd.Process.Signal(syscall.SIGCONT) }

// Discard kills the broker and removes its files.
func (p *Broker) Discard() error {
	p.Kill()
	return os.RemoveAll(p.dir)
}

// Tail returns the end of a process's output, for an error message.
func Tail(output []byte) []byte { return output[max(len(output)-outputTail, 0):] }
