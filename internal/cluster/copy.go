package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
)

const (
	pathCopy     = "/copy"
	pathSnapshot = "/snapshots/"
	// stallTime is how long a transfer may stand still.
	stallTime = 30 * time.Second
)

func (c *Cluster) answerCopy(w http.ResponseWriter, r *http.Request) {
	if err := c.sendCopy(r.Context(), unstalled{w}); err != nil {
		// Part of the answer may have gone, so only a broken connection can tell of it.
		c.logger.Warn("a copy of the log for another node has failed", "error", err)
		panic(http.ErrAbortHandler)
	}
}

// sendCopy sends the log's files. It needs no spell as
// leader, since that begins with a commit, which may need the very node that asks.
func (c *Cluster) sendCopy(ctx context.Context, w io.Writer) error {
	m := c.membership()
	if m == nil {
		return errors.New("this node has no log open")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()
	return m.log.Reader().Send(ctx, w)
}

// unstalled gives each write its own deadline.
type unstalled struct{ http.ResponseWriter }

func (w unstalled) Write(p []byte) (int, error) {
	response := http.NewResponseController(w.ResponseWriter)
	_ = response.SetWriteDeadline(time.Now().Add(stallTime))
	defer func() { _ = response.SetWriteDeadline(time.Time{}) }()
	return w.ResponseWriter.Write(p)
}

// download is ask for a long answer.
func (c *Cluster) download(ctx context.Context, address, path string, read func(io.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog := time.AfterFunc(stallTime, cancel)
	defer watchdog.Stop()
	return c.ask(ctx, address, path, nil, func(body io.Reader) error { return read(io.TeeReader(body, feeder{watchdog})) })
}

type feeder struct{ watchdog *time.Timer }

func (f feeder) Write(p []byte) (int, error) {
	f.watchdog.Reset(stallTime)
	return len(p), nil
}

// copyLog puts a copy of another node's log in the place of what this one has.
func (c *Cluster) copyLog(ctx context.Context, from string, own holding) error {
	return c.takeCopy(ctx, from, own, func(read func(io.Reader) error) error { return c.download(ctx, from, pathCopy, read) })
}

func (c *Cluster) takeCopy(ctx context.Context, from string, own holding, download func(read func(io.Reader) error) error) (err error) {
	dataDir := c.dataDir
	stage := datadir.At(dataDir).Copying()
	defer func() {
		if err = errors.Join(err, os.RemoveAll(stage.String())); errors.Is(err, syscall.ENOSPC) {
			err = hopeless{fmt.Errorf("%s has no room for a copy of the cluster's log beside what it has; "+
				"make room, or empty it to join as a new node", dataDir)}
		}
	}()
	if err := os.RemoveAll(stage.String()); err != nil {
		return hopeless{err}
	}
	c.logger.Info("copying the cluster's log", "from", from)
	staged := stage.Log()
	if err := download(func(body io.Reader) error { return wal.Receive(body, staged) }); err != nil {
		return err
	}
	if err := adopt(ctx, staged, own); err != nil {
		return fmt.Errorf("the copy from %s: %w", from, err)
	}
	if now, err := inspect(dataDir); err != nil || now.log != own.log {
		return errors.Join(fmt.Errorf("another process has used %s during the copy", dataDir), err)
	}
	if err := recovery.ReplaceLog(datadir.At(dataDir), staged); err != nil {
		return hopeless{err}
	}
	c.copied = true
	return nil
}

// adopt checks every byte of a copy, and gives it this node's vote. Raft counts
// on what the node has synced, so the copy must have all of that.
func adopt(ctx context.Context, dir datadir.Part, own holding) error {
	log, err := wal.OpenReader(dir)
	if err != nil {
		return err
	}
	defer log.Close()
	switch {
	case own.log != "" && own.log != logName(log):
		return errors.New("it is another cluster's log")
	case log.Last().Compare(own.last) < 0:
		return errors.New("it ends before this node's log does")
	}
	// Damaged payloads are repaired later, if any node has them. Without this copy, the cluster may have no majority.
	err = log.Verify(ctx, func(wal.Record, []byte) error { return nil }, func(wal.Position) error { return nil })
	if err != nil && !errors.As(err, new(wal.DamagedChunks)) {
		return err
	}
	if last := log.Last(); last.Term > own.vote.Term {
		own.vote.Term, own.vote.For = last.Term, 0
	}
	return wal.Enrol(log, own.vote)
}

func (c *Cluster) answerSnapshot(w http.ResponseWriter, r *http.Request) {
	number, err := strconv.ParseUint(r.PathValue("record"), 10, 64)
	m := c.membership()
	if m == nil || err != nil {
		http.NotFound(w, r)
		return
	}
	http.ServeFile(unstalled{w}, r, m.log.Reader().SnapshotAt(number).Path)
}

// FetchSnapshot offers take the other nodes' snapshots of a record, the leader's first, until it accepts one.
func (c *Cluster) FetchSnapshot(ctx context.Context, record uint64, take func(io.Reader) error) error {
	return c.fetch(ctx, pathSnapshot+strconv.FormatUint(record, 10), take)
}

func (c *Cluster) fetch(ctx context.Context, path string, take func(io.Reader) error) error {
	own, tried := c.Report(), map[string]bool{"": true, c.config.Address: true}
	failures := errors.New("no other node has it")
	for _, address := range append([]string{own.Leader}, addressesOf(own.Members)...) {
		if tried[address] {
			continue
		}
		tried[address] = true
		err := c.download(ctx, address, path, take)
		if err == nil {
			return nil
		}
		failures = fmt.Errorf("%w; %s: %w", failures, address, err)
	}
	return failures
}
