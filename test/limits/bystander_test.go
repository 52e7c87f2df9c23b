//go:build limits

package limits

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

const (
	// bystanderVariable makes the test's binary a bystander of the broker at this URL.
	bystanderVariable = "LIMITS_BYSTANDER"
	// bystanderPause is the pause between two round trips, so a stall may be reported as this much shorter than it was.
	bystanderPause = 5 * time.Millisecond
	// bystanderPatience is how long it waits for a leader, or for its message.
	bystanderPatience = 2 * time.Minute
)

// A bystander is a well-behaved client that sends itself one message after another. It is a process
// of its own, so that the test's garbage and goroutines do not delay it. It prints a line once it is
// served, and its slowest round trip once its standard input has ended.
type bystander struct {
	process *exec.Cmd
	stdin   io.Closer
	stdout  *bufio.Reader
	stderr  strings.Builder
}

// startBystander returns once the bystander has had its first message.
func (r *rig) startBystander(at *harness.Broker) {
	r.t.Helper()
	self, err := os.Executable()
	require.NoError(r.t, err)
	b := &bystander{process: exec.Command(self)}
	b.process.Env, b.process.Stderr = append(os.Environ(), bystanderVariable+"="+at.URL()), &b.stderr
	b.stdin, err = b.process.StdinPipe()
	require.NoError(r.t, err)
	stdout, err := b.process.StdoutPipe()
	require.NoError(r.t, err)
	require.NoError(r.t, b.process.Start())
	b.stdout, r.bystander = bufio.NewReader(stdout), b
	r.t.Cleanup(r.stopBystander)
	if _, err := b.stdout.ReadString('\n'); err != nil {
		r.stopBystander()
	}
}

// stopBystander requires a last round trip. A case calls it before a step that is expected to end all service.
func (r *rig) stopBystander() {
	r.t.Helper()
	b := r.bystander
	if b == nil {
		return
	}
	r.bystander = nil
	b.stdin.Close()
	if r.t.Failed() {
		_ = b.process.Process.Kill()
		_ = b.process.Wait()
		return
	}
	var slowest time.Duration
	_, unread := fmt.Fscan(b.stdout, &slowest)
	err := errors.Join(b.process.Wait(), unread)
	require.NoError(r.t, err, "the bystander: %s", &b.stderr)
	r.slowest = max(r.slowest, slowest)
	for _, broker := range r.running() {
		r.noteLongestStep(broker.HTTP)
	}
}

// runBystander is the main function of a bystander's process.
func runBystander(url string) int {
	if err := standBy(url); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func standBy(url string) error {
	stop := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(stop)
	}()
	// Service begins with the first connection that is accepted. Until then a cluster may have no leader.
	connection, err := dialPatiently(url)
	for began := time.Now(); err != nil; connection, err = dialPatiently(url) {
		if time.Since(began) > bystanderPatience {
			return err
		}
		select {
		case <-stop:
			return err
		case <-time.After(20 * time.Millisecond):
		}
	}
	defer connection.Close()
	p := pinger{connection: connection}
	if err := p.begin(); err != nil {
		return err
	}
	fmt.Println("served")
	for last := false; !last; {
		select {
		case <-stop:
			last = true
		case <-time.After(bystanderPause):
		}
		if err := p.timed(p.ping); err != nil {
			return err
		}
	}
	fmt.Println(int64(p.slowest))
	return nil
}

func dialPatiently(url string) (*amqp.Connection, error) {
	return amqp.DialConfig(url, amqp.Config{Heartbeat: time.Minute, Dial: amqp.DefaultDial(bystanderPatience)})
}

// A pinger sends itself messages, and times every wait.
type pinger struct {
	connection *amqp.Connection
	channel    *amqp.Channel
	queue      amqp.Queue
	deliveries <-chan amqp.Delivery
	slowest    time.Duration
}

// begin sets up a queue, and makes the first round trip.
func (p *pinger) begin() error {
	return p.timed(
		func() (err error) { p.channel, err = p.connection.Channel(); return err },
		func() (err error) {
			p.queue, err = p.channel.QueueDeclare("", false, false, true, false, nil)
			return err
		},
		func() (err error) {
			p.deliveries, err = p.channel.Consume(p.queue.Name, "", false, false, false, false, nil)
			return err
		},
		p.ping)
}

func (p *pinger) timed(roundTrips ...func() error) error {
	for _, roundTrip := range roundTrips {
		began := time.Now()
		if err := roundTrip(); err != nil {
			return err
		}
		p.slowest = max(p.slowest, time.Since(began))
	}
	return nil
}

func (p *pinger) ping() error {
	if err := p.channel.Publish("", p.queue.Name, false, false, amqp.Publishing{Body: []byte("ping")}); err != nil {
		return err
	}
	select {
	case d, ok := <-p.deliveries:
		if !ok {
			return errors.New("it lost its connection")
		}
		return d.Ack(false)
	case <-time.After(bystanderPatience):
		return errors.New("its message did not come")
	}
}

// newcomer connects one more well-behaved client, and has it send itself a message.
func (r *rig) newcomer() error {
	connection, err := dialPatiently(r.URL())
	if err != nil {
		return err
	}
	defer connection.Close()
	return (&pinger{connection: connection}).begin()
}
