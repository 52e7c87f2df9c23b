package recovery

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// The records with which a test directory begins.
const (
	queue record.Number = iota + 1
	connection
	channel
)

// run stands in for a broker: it applies records and logs them.
type run struct {
	*Recovered
	t     testing.TB
	dir   string
	batch wal.Batch
	stop  func() error
	// The writer is paused after each block until the next is appended, so that
	// a slow test gets no empty block from an idle log.
	held    bool
	release chan struct{}
}

func start(t testing.TB, dir string, options Options) *run {
	t.Helper()
	recovered, err := Open(t.Context(), datadir.Dir(dir), options)
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done, release := make(chan error, 1), make(chan struct{})
	go func() { done <- recovered.Log.Run(ctx, func(wal.Position) { <-release }) }()
	r := &run{Recovered: recovered, t: t, dir: dir, release: release}
	r.stop = sync.OnceValue(func() error { cancel(); close(release); return <-done })
	if r.State.Record() == 0 {
		r.apply(&record.QueueDeclare{VHost: "/", Name: "jobs", Durable: true}, nil)
		r.apply(&record.ConnectionOpen{VHost: "/", User: "guest"}, nil)
		r.apply(&record.ChannelOpen{Connection: connection, Channel: 1}, nil)
	}
	return r
}

func (r *run) apply(rec record.Record, payload []byte) {
	n := r.State.Record() + 1
	must(r.t, r.State.Apply(n, record.Time(n), rec))
	r.batch.Add(uint64(n), int64(n), record.Encode(rec), payload)
}

// logWithoutApplying logs a body without applying it.
func (r *run) logWithoutApplying(body []byte) {
	n := r.State.Record() + 1
	r.batch.Add(uint64(n), int64(n), body, nil)
	r.Log.Append(&r.batch)
	r.batch.Reset()
}

func publication(payload []byte) *record.Publish {
	return &record.Publish{Channel: channel, Size: uint32(len(payload)), Hash: sha256.Sum256(payload),
		Route: record.Route{Targets: []record.Target{{Queue: queue}}}}
}

// traffic commits a block in which messages arrive, one is delivered and stays
// Unacked, and another is acked.
func (r *run) traffic(messages int) wal.Position {
	for range messages {
		payload := fmt.Appendf(nil, "message %d", r.State.Record()+1)
		r.apply(publication(payload), payload)
	}
	r.deliver()
	r.apply(&record.Ack{Items: r.deliver()}, nil)
	return r.commit()
}

func (r *run) deliver() (items record.Items) {
	for e := range r.State.Queue(queue).Ready(0) {
		items = record.Items{e.Item(queue)}
		break
	}
	items[0].Channel, items[0].Tag = channel, record.Tag(r.State.Record())
	r.apply(&record.Deliver{Items: items}, nil)
	return items
}

func (r *run) commit() wal.Position {
	if r.batch.Len() > 0 {
		r.batch.EndCommand()
		r.Log.Append(&r.batch)
		r.batch.Reset()
		if r.held {
			r.release <- struct{}{}
		}
		r.held = true
	}
	end, err := r.Log.Commit(r.t.Context(), uint64(r.State.Record()))
	must(r.t, err)
	return end
}

func (r *run) checkpoint() { must(r.t, r.State.Checkpoint(r.commit())) }

// crash ends the run without a mark or a checkpoint, and returns its digest.
func (r *run) crash() string {
	digest := r.State.Digest()
	must(r.t, errors.Join(r.stop(), r.State.Close(), r.Log.Close()))
	return digest
}

func (r *run) stopCleanly() string {
	must(r.t, errors.Join(r.stop(), r.Log.MarkCleanStop()))
	return r.crash()
}

// snapshot returns the contents of each file under dir.
func snapshot(t testing.TB, dir string) map[string]string {
	all := map[string]string{}
	must(t, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.Type().IsRegular() {
			data, err := os.ReadFile(path)
			all[path] = string(data)
			return err
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}))
	return all
}

func edit(t testing.TB, path string, change func([]byte) []byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, change(data), 0o600))
}

func replaceDir(t testing.TB, path, with string) {
	t.Helper()
	must(t, errors.Join(os.RemoveAll(path), os.CopyFS(path, os.DirFS(with))))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
