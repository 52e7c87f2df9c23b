//go:build limits

package limits

import (
	"crypto/rand"
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/test/harness"
	"github.com/spoormq/spoor/wal/format"
)

// fillWithNoise queues numbered messages of 32 KiB that do not compress, and returns how many.
func (r *rig) fillWithNoise(queue string, mebibytes int) int {
	c, body, n := r.client(&wire.QueueDeclare{Queue: queue, Durable: true}), make([]byte, 32<<10), mebibytes*32
	require.NoError(r.t, c.each(n, func(i int) []byte {
		rand.Read(body)
		binary.BigEndian.PutUint64(body, uint64(i))
		return wire.AppendContent(on(1, &wire.BasicPublish{RoutingKey: queue}), 1, frameMax, persistent, body)
	}))
	return n
}

func (r *rig) requireNumbered(queue string, n int) {
	c := r.client()
	require.NoError(r.t, c.send(on(1, &wire.BasicConsume{Queue: queue, NoAck: true})))
	require.NoError(r.t, c.receive(n, inOrder(0)))
}

// ruinLargestFile overwrites all of the largest file of blocks, once the archive has made one.
func (r *rig) ruinLargestFile(b *harness.Broker) {
	var largest string
	var size int64
	harness.Await(r.t, "the archive", func() bool {
		samples, err := scrape(b.HTTP)
		paths, _ := filepath.Glob(filepath.Join(b.Dir, "log", "archive", "0*[0-9]"))
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil && info.Size() > size {
				largest, size = path, info.Size()
			}
		}
		return err == nil && size > 0 && samples["spoor_unarchived_segments"] < 8
	})
	f, err := os.OpenFile(largest, os.O_WRONLY, 0)
	require.NoError(r.t, err)
	defer f.Close()
	_, err = f.Write(make([]byte, size))
	require.NoError(r.t, err)
}

var _ = define("RepairOfAWholeFileFromABackup", func(r *rig, s scale) {
	r.Start()
	n, place := r.fillWithNoise("q", s.of(400)), r.t.TempDir()
	r.MustRun("backup", "--to", place)
	r.ruinLargestFile(r.Broker)
	require.Contains(r.t, r.MustRun("verify", "--repair", "--from", place), "Nothing is lost")
	r.requireNumbered("q", n)
})

var _ = define("ALeaderRepairsItselfWhileAFollowerCatchesUp", func(r *rig, s scale) {
	r.StartCluster()
	absent := r.cluster.Follower()
	absent.Kill()
	n := r.fillWithNoise("q", s.of(400))
	r.ruinLargestFile(r.Broker)
	r.StartNode(absent)
	harness.Await(r.t, "the repair", func() bool { return r.metric("spoor_repairs_total") > 0 })
	r.cluster.AwaitStable()
	require.NotContains(r.t, absent.Stderr(), "copying")
	absent.MustRun("verify")
	r.requireNumbered("q", n)
})

var _ = define("ATornTailOnOneSurvivor", func(r *rig, s scale) {
	r.StartCluster()
	n := r.fillWithNoise("q", s.of(100))
	r.cluster.AwaitStable()
	torn := r.cluster.Follower()
	r.stopBystander()
	leader := r.cluster.AwaitStable()
	torn.Kill()
	leader.Kill()
	// The first half of a block's header is what a kill or a full disk leaves.
	segments, err := filepath.Glob(filepath.Join(torn.Dir, "log", "0*"))
	require.NoError(r.t, err)
	last := segments[len(segments)-1]
	data, err := os.ReadFile(last)
	require.NoError(r.t, err)
	end := 0
	for written := len(format.TrimFiller(data, 0)); end < written; {
		size, n := binary.Uvarint(data[end:])
		end += n + int(size)
	}
	f, err := os.OpenFile(last, os.O_WRONLY, 0)
	require.NoError(r.t, err)
	_, err = f.WriteAt([]byte("\xa0\x01SPLB"+strings.Repeat("\x01", 76)), int64(end))
	require.NoError(r.t, err)
	require.NoError(r.t, f.Close())

	r.StartNode(torn)
	r.Broker = r.cluster.AwaitStable().Broker
	r.startBystander(r.Broker)
	require.Contains(r.t, torn.Stderr(), "cut a torn tail")
	r.requireNumbered("q", n)
})
