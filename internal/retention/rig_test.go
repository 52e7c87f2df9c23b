package retention

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/amqptest"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/test/harness"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/logdir"
)

// rig is an engine with a manager and an AMQP client.
type rig struct {
	*Manager
	t       testing.TB
	dir     string
	address string
	ch      *amqp.Channel
}

// smallSegments lets a little history fill many files.
var smallSegments = wal.Options{SegmentSize: 16 << 10}

func startRig(t testing.TB, dir string, log wal.Options, options Options) *rig {
	t.Helper()
	return openRig(t, dir, log, func(n *engine.Engine) *Manager { return Start(n, options) })
}

// manualRig has a manager that works only when the test runs a round.
func manualRig(t testing.TB, dir string, log wal.Options, options Options) *rig {
	t.Helper()
	return openRig(t, dir, log, func(n *engine.Engine) *Manager { return New(n, options) })
}

func openRig(t testing.TB, dir string, log wal.Options, newManager func(*engine.Engine) *Manager) *rig {
	t.Helper()
	return openRigWith(t, engine.Config{DataDir: dir, Log: log}, newManager)
}

func openRigWith(t testing.TB, config engine.Config, newManager func(*engine.Engine) *Manager) *rig {
	t.Helper()
	n, err := engine.Open(t.Context(), config)
	require.NoError(t, err)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(amqptest.Serve(n, l))
	r := &rig{Manager: newManager(n), t: t, dir: config.DataDir, address: l.Addr().String()}
	t.Cleanup(func() { r.Close(); _ = n.Close() })
	_, r.ch = r.dial("guest:guest")
	return r
}

func (r *rig) dial(login string) (*amqp.Connection, *amqp.Channel) {
	r.t.Helper()
	c, err := amqp.Dial("amqp://" + login + "@" + r.address)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = c.Close() })
	ch, err := c.Channel()
	require.NoError(r.t, err)
	require.NoError(r.t, ch.Confirm(false))
	return c, ch
}

func (r *rig) declare(queue string, arguments amqp.Table) {
	r.t.Helper()
	_, err := r.ch.QueueDeclare(queue, true, false, false, false, arguments)
	require.NoError(r.t, err)
}

// publish publishes persistent messages and waits for their confirms.
func (r *rig) publish(queue string, bodies ...[]byte) {
	r.t.Helper()
	var confirms []*amqp.DeferredConfirmation
	for _, body := range bodies {
		c, err := r.ch.PublishWithDeferredConfirm("", queue, true, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body})
		require.NoError(r.t, err)
		confirms = append(confirms, c)
	}
	for _, c := range confirms {
		if !c.Wait() {
			r.t.Fatal("a publish was not confirmed")
		}
	}
}

// take gets the next message of a queue, and leaves it unacked.
func (r *rig) take(queue string) (d amqp.Delivery) {
	r.t.Helper()
	harness.Await(r.t, "a message in "+queue, func() (ok bool) {
		var err error
		d, ok, err = r.ch.Get(queue, false)
		require.NoError(r.t, err)
		return ok
	})
	return d
}

// drain acks the next messages of a queue, which must have these bodies.
func (r *rig) drain(queue string, bodies ...[]byte) {
	r.t.Helper()
	for i, body := range bodies {
		d := r.take(queue)
		if !bytes.Equal(d.Body, body) {
			r.t.Fatalf("message %d of %s has another body", i, queue)
		}
		require.NoError(r.t, d.Ack(false))
	}
	require.NoError(r.t, r.ch.Qos(0, 0, false)) // its reply follows the acks' commit
}

// churn adds about so many KiB to history, and nothing to the state.
func (r *rig) churn(kib int) {
	r.t.Helper()
	for range kib / 32 {
		r.publish("nowhere", noise(4, 8<<10)...)
	}
}

func (r *rig) round() {
	r.t.Helper()
	require.NoError(r.t, r.Round(r.t.Context()))
}

// lower puts other limits in force, with no record and no wait.
func (r *rig) lower(to Options) {
	r.limits.Store(&Limits{InForce: to.limits()})
	r.retention.nextCheck = time.Time{}
}

// numberOf returns the message that has a body.
func (r *rig) numberOf(body []byte) uint64 {
	r.t.Helper()
	for n := r.log.End().Record; n > 0; n-- {
		if payload, _ := r.log.Payload(n); bytes.HasSuffix(payload, body) {
			return n
		}
	}
	r.t.Fatal("the log has no such message")
	return 0
}

// noise returns bodies that no compressor changes, so that they can be looked for in files.
func noise(count, size int) (bodies [][]byte) {
	for range count {
		body := make([]byte, size)
		rand.Read(body)
		bodies = append(bodies, body)
	}
	return bodies
}

// onDisk reports whether any file under dir has the middle of a body.
func onDisk(t testing.TB, dir string, body []byte) (found bool) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && entry.Name() != "reserve" {
			var data []byte
			data, err = os.ReadFile(path)
			found = found || bytes.Contains(data, body[len(body)/2:][:24])
		}
		if errors.Is(err, fs.ErrNotExist) { // the index replaces its files at any time
			return nil
		}
		return err
	}))
	return found
}

// stop stops the broker cleanly, and verifies what it leaves.
func (r *rig) stop() *recovery.Verification {
	r.t.Helper()
	r.Close()
	require.NoError(r.t, r.engine.Close())
	return verified(r.t, r.dir)
}

func verified(t testing.TB, dir string) *recovery.Verification {
	t.Helper()
	v, err := recovery.Verify(t.Context(), datadir.Dir(dir), nil)
	require.NoError(t, err)
	if !v.OK {
		t.Fatalf("verify found %+v", v.Problems)
	}
	return v
}

func (r *rig) snapshots() []logdir.Snapshot {
	all, err := r.log.Snapshots()
	require.NoError(r.t, err)
	return all
}
