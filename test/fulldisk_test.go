package test

import (
	"context"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

var fileSystem = flag.String("file-system", "", "mount a small tmpfs or ext4 for the full-disk tests")

const (
	smallDisk = 96 << 20
	bulkySize = 32 << 10
)

// startOnSmallDisk returns a broker with the queue "jobs", on a file system of its own.
func startOnSmallDisk(t *testing.T, flags ...string) *broker {
	if *fileSystem == "" {
		t.Skip("make test-full-disk runs this")
	}
	run := func(name string, args ...string) {
		out, err := exec.Command(name, args...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	disk, image := t.TempDir(), filepath.Join(t.TempDir(), "image")
	if *fileSystem == "ext4" {
		run("mkfs.ext4", "-q", "-m0", "-b4096", image, strconv.Itoa(smallDisk>>10)+"k")
		run("mount", "-o", "loop", image, disk)
	} else {
		run("mount", "-t", *fileSystem, "-o", "size="+strconv.Itoa(smallDisk), "small", disk)
	}
	t.Cleanup(func() { run("umount", "--lazy", disk) })
	b := &broker{Broker: harness.New(t), t: t, library: amqp091Library}
	b.Dir = filepath.Join(disk, "data")
	b.Start(flags...)
	b.channel().queue("jobs", nil)
	return b
}

func bulky(i int) amqp.Publishing { return incompressible(strconv.Itoa(i), i, bulkySize) }

// A flood publishes bulky messages in the background, until it is done or loses its connection.
type flood struct {
	confirmed atomic.Int64
	notices   chan amqp.Blocking
	done      chan error
}

func (b *broker) flood(queue string, messages int) *flood {
	conn, err := amqp.Dial(b.URL())
	require.NoError(b.t, err)
	ch, err := conn.Channel()
	require.NoError(b.t, err)
	require.NoError(b.t, ch.Confirm(false))
	f := &flood{notices: conn.NotifyBlocked(make(chan amqp.Blocking, notificationRoom)), done: make(chan error, 1)}
	confirms := ch.NotifyPublish(make(chan amqp.Confirmation, notificationRoom))
	go func() {
		const window = 64
		var err error
		for i := 0; i < messages+window && err == nil; i++ {
			if i >= window {
				if !(<-confirms).Ack {
					err = errors.New("a publish was not confirmed")
					break
				}
				f.confirmed.Add(1)
			}
			if i < messages {
				err = ch.Publish("", queue, false, false, bulky(i))
			}
		}
		f.done <- errors.Join(err, conn.Close())
	}()
	return f
}

// drainBulky acks the first messages of a flood, which must come whole and in order.
func (b *broker) drainBulky(messages int) {
	ch := b.channel()
	ch.prefetch(100)
	c := ch.consume("jobs", "", nil)
	for i := range messages {
		d := c.next()
		require.Equal(b.t, strconv.Itoa(i), d.MessageId)
		require.Equal(b.t, bulky(i).Body, d.Body)
		ch.must(d.Ack(false))
	}
	ch.conn.close()
}

func TestFullDiskBlocksPublishersUntilConsumersHaveMadeRoom(t *testing.T) {
	const messages = 2 * smallDisk / bulkySize
	b := startOnSmallDisk(t)
	f := b.flood("jobs", messages)
	require.Contains(t, harness.Receive(t, "connection.blocked", f.notices).Reason, "low on disk space")
	b.drainBulky(messages)
	require.False(t, harness.Receive(t, "connection.unblocked", f.notices).Active)
	require.NoError(t, harness.Receive(t, "the last confirm", f.done))
}

func TestFullDiskIsNotCausedByHistoryAlone(t *testing.T) {
	for name, flags := range map[string][]string{"by default": nil, "with too high a limit": {"--max-size", "10GiB"}} {
		t.Run(name, func(t *testing.T) {
			f := startOnSmallDisk(t, flags...).flood("nowhere", 2*smallDisk/bulkySize)
			require.NoError(t, harness.Receive(t, "the last confirm", f.done))
		})
	}
}

// takeAllSpace grows a file until the disk has no byte left.
func takeAllSpace(f *os.File) error {
	for size := 1 << 20; size > 0; size /= 4 {
		var err error
		for filler := make([]byte, size); err == nil; {
			_, err = f.Write(filler)
		}
		if !errors.Is(err, syscall.ENOSPC) {
			return err
		}
	}
	return nil
}

func TestFullDiskByAnotherProgramStopsTheBrokerWhichStartsAgain(t *testing.T) {
	b := startOnSmallDisk(t)
	ch := b.channel()
	f := b.flood("jobs", smallDisk/bulkySize)
	harness.Await(t, "a backlog", func() bool { return f.confirmed.Load() > 300 })

	hog, err := os.Create(filepath.Join(b.Dir, "..", "hog"))
	require.NoError(t, err)
	defer hog.Close()
	ctx, stopHog := context.WithCancel(t.Context())
	defer stopHog()
	hogged := make(chan error, 1)
	go func() {
		var err error
		for err == nil && ctx.Err() == nil {
			err = takeAllSpace(hog)
		}
		hogged <- err
	}()
	// Publishers may be blocked in time, but a declaration is written too.
	declared := 0
	harness.Await(t, "a write to fail", func() bool {
		declared++
		return ch.tryQueue("q"+strconv.Itoa(declared), amqp.Table{"filler": string(make([]byte, 64<<10))}) != nil
	})
	result := b.Wait()
	require.Equal(t, 1, result.Status)
	require.Contains(t, result.Stderr, "no space left on device")
	require.Error(t, harness.Receive(t, "the publisher to fail", f.done))
	stopHog()
	require.NoError(t, errors.Join(<-hogged, takeAllSpace(hog)))

	b.Start()
	late := b.flood("nowhere", 1)
	require.True(t, harness.Receive(t, "connection.blocked", late.notices).Active)
	b.drainBulky(int(f.confirmed.Load()))
	require.NoError(t, hog.Truncate(0))
	require.NoError(t, harness.Receive(t, "publishing to resume", late.done))
}
