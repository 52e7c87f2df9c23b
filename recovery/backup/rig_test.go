package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/amqp/amqptest"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
)

var thorough = flag.Bool("thorough", false, "try every point of damage and of a crash, instead of a sample")

// sample returns about so many of the cases, evenly spread, unless the run is thorough.
func sample[T any](cases []T, n int) (some []T) {
	for i, c := range cases {
		if *thorough || i*n/len(cases) != (i+1)*n/len(cases) {
			some = append(some, c)
		}
	}
	return some
}

// rig is a broker with small segments, retention that runs on demand, and a client.
type rig struct {
	t       *testing.T
	dir     string
	node    *engine.Engine
	manager *retention.Manager
	url     string
	client  *amqp.Connection
	ch      *amqp.Channel
}

func startRig(t *testing.T, dir string) *rig {
	t.Helper()
	return startRigWith(t, dir, nil)
}

func startRigWith(t *testing.T, dir string, skew func() time.Duration) *rig {
	t.Helper()
	n, err := engine.Open(t.Context(), engine.Config{DataDir: dir, Skew: skew, Log: wal.Options{SegmentSize: 4 << 10}})
	require.NoError(t, err)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(amqptest.Serve(n, l))
	t.Cleanup(func() { _ = n.Close() })
	r := &rig{t: t, dir: dir, node: n, url: "amqp://guest:guest@" + l.Addr().String()}
	r.manager = retention.New(n, retention.Options{ArchiveAfter: 1, SnapshotEvery: 1})
	r.dial()
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	require.NoError(r.t, err)
}

func (r *rig) dial() {
	var err error
	r.client, err = amqp.Dial(r.url)
	r.must(err)
	r.ch, err = r.client.Channel()
	r.must(err)
	r.must(r.ch.Confirm(false))
}

func (r *rig) stop() {
	r.must(r.client.Close())
	r.must(r.node.Close())
}

// end returns the last record, once all that the client has sent is committed.
func (r *rig) end() uint64 {
	r.must(r.ch.ExchangeDeclarePassive("amq.direct", "direct", true, false, false, false, nil))
	r.must(r.node.Do(r.t.Context(), func(*broker.Broker) error { return nil }))
	return r.node.Log().End().Record
}

func (r *rig) declare(queue string, arguments amqp.Table) {
	_, err := r.ch.QueueDeclare(queue, true, false, false, false, arguments)
	r.must(err)
}

// body cannot be compressed, so a search of the files finds it.
func body(id string) []byte {
	b := make([]byte, 600)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(id))).Read(b)
	return b
}

func publishing(id string, headers amqp.Table) amqp.Publishing {
	return amqp.Publishing{DeliveryMode: amqp.Persistent, MessageId: id, Headers: headers, Body: body(id)}
}

func (r *rig) send(exchange, key, id string, headers amqp.Table) {
	c, err := r.ch.PublishWithDeferredConfirm(exchange, key, false, false, publishing(id, headers))
	r.must(err)
	require.True(r.t, c.Wait())
}

func (r *rig) publish(queue string, ids ...string) {
	for _, id := range ids {
		r.send("", queue, id, nil)
	}
}

func (r *rig) get(queue string) amqp.Delivery {
	d, ok, err := r.ch.Get(queue, false)
	r.must(err)
	require.True(r.t, ok, "queue %s is empty", queue)
	require.Equal(r.t, body(d.MessageId), d.Body)
	return d
}

func (r *rig) drainJobs() (ids []string) {
	const queue = "jobs"
	q, err := r.ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	r.must(err)
	for range q.Messages {
		d := r.get(queue)
		r.must(d.Ack(false))
		ids = append(ids, d.MessageId)
	}
	r.end()
	return ids
}

func (r *rig) numberOf(id string) (number uint64) {
	r.end()
	r.must(r.node.Log().Scan(r.t.Context(), 0, func(stored wal.Record) error {
		decoded, err := record.Decode(stored.Body)
		if p, ok := decoded.(*record.Publish); ok && p.MessageID == id {
			number = stored.Number
		}
		return err
	}))
	return number
}

// beginErasure logs an erasure, and leaves it as a crash would just after that.
func (r *rig) beginErasure(id string) {
	list := []record.Number{record.Number(r.numberOf(id))}
	r.must(r.node.Do(r.t.Context(), func(b *broker.Broker) error {
		b.Note(&record.EraseSelect{Erasure: b.Note(&record.EraseStart{}), Records: list})
		return nil
	}))
}

func (r *rig) erase(id string) {
	report, err := r.manager.Erase(r.t.Context(), retention.EraseRequest{Messages: []uint64{r.numberOf(id)}, Execute: true})
	r.must(err)
	require.EqualValues(r.t, 1, report.Erased)
}

// archive takes a snapshot, and merges the closed segments.
func (r *rig) archive() { r.must(r.manager.Round(r.t.Context())) }

// dropHistory drops all history up to a snapshot of this moment.
func (r *rig) dropHistory() {
	r.archive()
	r.must(retention.New(r.node, retention.Options{MaxAge: 1, LowerAtOnce: true, NoArchive: true}).Round(r.t.Context()))
	require.NotZero(r.t, r.node.Log().Kept().Base)
}

func (r *rig) source() Source { return SourceOf(r.node.Log(), r.node.Clock) }

func (r *rig) backUp(s Store) *Round {
	r.t.Helper()
	r.end()
	round, err := copier(r.t, r.dir, s).Round(r.t.Context(), r.source())
	r.must(err)
	return round
}

func copier(t *testing.T, dir string, s Store) *Copier {
	c, err := NewCopier(dir, s, Options{})
	require.NoError(t, err)
	return c
}

func backUpStopped(ctx context.Context, c *Copier) (*Round, error) {
	log, err := wal.OpenReader(datadir.Dir(c.dataDir).Log())
	if err != nil {
		return nil, err
	}
	defer log.Close()
	return c.Round(ctx, SourceOf(log, nil))
}

func numbered(prefix string, n int) (ids []string) {
	for i := range n {
		ids = append(ids, fmt.Sprint(prefix, i))
	}
	return ids
}

func newStore(t *testing.T) *directory { return &directory{root: t.TempDir()} }

func clone(t *testing.T, dir string) string {
	to := t.TempDir()
	for name, data := range files(t, dir) {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(to, name)), datadir.DirMode))
		require.NoError(t, os.WriteFile(filepath.Join(to, name), data, datadir.FileMode))
	}
	return to
}

// files returns the contents of a directory, except the disk reserve.
func files(t *testing.T, dir string) map[string][]byte {
	all := map[string][]byte{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && name != "reserve" {
			all[name], err = os.ReadFile(filepath.Join(dir, name))
		}
		return err
	}))
	return all
}

func containsBody(t *testing.T, dir, id string) bool {
	for _, data := range files(t, dir) {
		if bytes.Contains(data, body(id)[100:164]) {
			return true
		}
	}
	return false
}

func verified(t *testing.T, dir string) *recovery.Verification {
	t.Helper()
	v, err := recovery.Verify(t.Context(), datadir.Dir(dir), nil)
	require.NoError(t, err)
	require.Empty(t, v.Problems)
	return v
}

var errCrash = errors.New("the process has died")

// A crash fails one change of the files and all later ones, so that nothing is tidied up.
type crash struct {
	mu        sync.Mutex
	at, steps int
}

func (c *crash) intercept(op, _ string) error {
	if slices.Contains([]string{"read", "list", "open"}, op) {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.steps++; c.at > 0 && c.steps >= c.at {
		return errCrash
	}
	return nil
}

// eachCrash runs work whole to count its steps, and then with a crash at each of so many.
func eachCrash(t *testing.T, n int, work func(t *testing.T, c *crash)) {
	whole := &crash{}
	work(t, whole)
	require.Greater(t, whole.steps, 5)
	for _, at := range sample(numbers(whole.steps), n) {
		t.Run(fmt.Sprint("step ", at), func(t *testing.T) { work(t, &crash{at: at}) })
	}
}

func numbers(n int) (all []int) {
	for i := range n {
		all = append(all, i+1)
	}
	return all
}

// check allows only the crash's own error.
func (c *crash) check(t *testing.T, err error) {
	t.Helper()
	if c.at == 0 || c.steps < c.at {
		require.NoError(t, err)
	} else {
		require.ErrorIs(t, err, errCrash)
	}
}
