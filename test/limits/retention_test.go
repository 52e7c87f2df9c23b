//go:build limits

package limits

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/recovery/backup"
	"github.com/spoormq/spoor/test/harness"
)

// publishNoise sends the given number of KiB, as numbered messages of 1 KiB that do not compress.
func (c *client) publishNoise(key string, kib int) error {
	random, body := rand.NewChaCha8([32]byte{}), make([]byte, 1<<10)
	return c.each(kib, func(i int) []byte {
		_, _ = random.Read(body)
		binary.BigEndian.PutUint64(body, uint64(i))
		return wire.AppendContent(on(1, &wire.BasicPublish{RoutingKey: key}), 1, frameMax, persistent, body)
	})
}

// requireNobodyBlocked requires that retention has removed history because of the size limit, and that no publisher has had to wait for that.
func (r *rig) requireNobodyBlocked() {
	r.t.Helper()
	require.Contains(r.t, r.Stderr(), "removing history before its age limit")
	require.NotContains(r.t, r.Stderr(), "blocking publishers")
}

var _ = define("RetentionPassesAnIdleBacklog", func(r *rig, s scale) {
	limitKiB := s.of(5 << 20)
	r.Start("--max-size", fmt.Sprint(limitKiB, "KiB"))
	c := r.client(&wire.QueueDeclare{Queue: "idle", Durable: true})
	// With its records, a message takes a tenth more than its body.
	backlog := limitKiB / 2 * 10 / 11
	require.NoError(r.t, c.publishNoise("idle", backlog))
	require.NoError(r.t, c.publishNoise("nowhere", limitKiB/2))
	r.requireNobodyBlocked()
	require.Less(r.t, r.metric("spoor_storage_bytes"), 0.88*float64(limitKiB<<10))

	r.Crash()
	r.awaitReady("idle", backlog)
	c = r.client()
	require.NoError(r.t, c.send(on(1, &wire.BasicConsume{Queue: "idle", NoAck: true})))
	require.NoError(r.t, c.receive(backlog, inOrder(0)))
})

var _ = define("ABackupIsStuck", func(r *rig, s scale) {
	limitKiB := s.of(1280 << 10)
	r.Start("--max-size", fmt.Sprint(limitKiB, "KiB"))
	c := r.client(&wire.QueueDeclare{Queue: "jobs", Durable: true})
	require.NoError(r.t, c.publish("", "jobs", 3))
	require.NoError(r.t, c.publishNoise("nowhere", limitKiB/2))

	place := r.t.TempDir()
	resume := r.stickBackup(place)
	require.NoError(r.t, c.publishNoise("nowhere", limitKiB/4))

	response, err := (&http.Client{Timeout: harness.Timeout}).Post("http://guest:guest@"+r.HTTP+"/api/queues/%2F/jobs/get", "application/json",
		strings.NewReader(`{"count": 1, "ackmode": "ack_requeue_false", "encoding": "base64"}`))
	require.NoError(r.t, err)
	defer response.Body.Close()
	var taken []struct{ Payload []byte }
	require.NoError(r.t, json.NewDecoder(response.Body).Decode(&taken))
	require.Equal(r.t, make([]byte, 8), taken[0].Payload)
	r.MustRun("hold", "place", "case")
	r.MustRun("hold", "release", "case")

	require.NoError(r.t, c.publishNoise("nowhere", limitKiB/2))
	r.requireNobodyBlocked()
	require.Contains(r.t, r.Stderr(), "removing files that a backup")
	require.NoError(r.t, resume(), "the backup goes on with a later view")
	r.MustRun("verify", "--backup", place)
	r.awaitReady("jobs", 2)
})

// stickBackup begins a backup that pauses after its first file, until resume is called.
func (r *rig) stickBackup(place string) (resume func() error) {
	r.t.Helper()
	store, err := backup.Open(backup.Location{URL: place})
	require.NoError(r.t, err)
	stuck, ended := make(chan struct{}), make(chan error, 1)
	waiting, goOn := context.WithCancel(r.t.Context())
	stick := sync.OnceFunc(func() { close(stuck); <-waiting.Done() })
	copier, err := backup.NewCopier(r.Dir, store, backup.Options{Progress: func(_, _ string, _, _ uint64) { stick() }})
	require.NoError(r.t, err)
	go func() {
		_, err := copier.Round(r.t.Context(), api.BackupSource(r.Dir, api.Options{LockTimeout: harness.Timeout}, false))
		ended <- err
	}()
	select {
	case <-stuck:
	case err := <-ended:
		require.FailNow(r.t, "the backup has ended", "%v", err)
	}
	return func() error { goOn(); return <-ended }
}
