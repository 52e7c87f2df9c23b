package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"syscall"
	"time"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/logdir"
)

const (
	pathCopy = "/copy"
	// stallTimeout is how long a transfer may make no progress.
	stallTimeout = 30 * time.Second
)

func (c *Cluster) handleCopy(w http.ResponseWriter, r *http.Request) {
	if err := c.SendCopy(r.Context(), deadlineWriter{w}); err != nil {
		// Part of the response may have been sent, so only a broken connection can report the failure.
		c.logger.Warn("a copy of the log for another node has failed", "error", err)
		panic(http.ErrAbortHandler)
	}
}

// SendCopy sends the log's files. It does not wait for the engine to lead, since leading begins with a
// commit, which may need the node that wants the copy.
func (c *Cluster) SendCopy(ctx context.Context, w io.Writer) error {
	m := c.currentMember()
	if m == nil {
		return errNoLog
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()
	return m.log.Reader().Send(ctx, w)
}

// deadlineWriter gives each write its own deadline.
type deadlineWriter struct{ http.ResponseWriter }

func (w deadlineWriter) Write(p []byte) (int, error) {
	response := http.NewResponseController(w.ResponseWriter)
	_ = response.SetWriteDeadline(time.Now().Add(stallTimeout))
	defer func() { _ = response.SetWriteDeadline(time.Time{}) }()
	return w.ResponseWriter.Write(p)
}

// download is request for a long response, which fails only if it stalls.
func (c *Cluster) download(ctx context.Context, address, path string, read func(io.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog := time.AfterFunc(stallTimeout, cancel)
	defer watchdog.Stop()
	return c.request(ctx, address, path, nil, func(body io.Reader) error { return read(io.TeeReader(body, watchdogResetter{watchdog})) })
}

type watchdogResetter struct{ watchdog *time.Timer }

func (f watchdogResetter) Write(p []byte) (int, error) {
	f.watchdog.Reset(stallTimeout)
	return len(p), nil
}

// copyLog replaces this node's log, if any, with a copy of another node's.
func (c *Cluster) copyLog(ctx context.Context, from string, own logInfo) error {
	return c.takeCopy(ctx, from, own, func(read func(io.Reader) error) error { return c.download(ctx, from, pathCopy, read) })
}

func (c *Cluster) takeCopy(ctx context.Context, from string, own logInfo, download func(read func(io.Reader) error) error) (err error) {
	dataDir := c.dataDir
	stage := datadir.Dir(dataDir).Copying()
	defer func() {
		if err = errors.Join(err, os.RemoveAll(stage.String())); errors.Is(err, syscall.ENOSPC) {
			err = permanentError{fmt.Errorf("%s has no room for a copy of the cluster's log beside what it has; "+
				"make room, or empty it to join as a new node", dataDir)}
		}
	}()
	if err := os.RemoveAll(stage.String()); err != nil {
		return permanentError{err}
	}
	c.logger.Info("copying the cluster's log", "from", from)
	staged := stage.Log()
	if err := download(func(body io.Reader) error { return logdir.Receive(body, staged) }); err != nil {
		return err
	}
	if err := verifyAndEnroll(ctx, staged, own); err != nil {
		return fmt.Errorf("the copy from %s: %w", from, err)
	}
	if now, err := inspectLog(dataDir); err != nil || now.log != own.log {
		return errors.Join(fmt.Errorf("another process has used %s during the copy", dataDir), err)
	}
	if err := recovery.ReplaceLog(datadir.Dir(dataDir), staged); err != nil {
		return permanentError{err}
	}
	c.copied = true
	return nil
}

// verifyAndEnroll checks every byte of a copy, and stores this node's vote in it. Raft relies on what
// this node has synced, so the copy must contain all of that.
func verifyAndEnroll(ctx context.Context, dir string, own logInfo) error {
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
	if err != nil && !errors.As(err, new(logdir.DamagedChunks)) {
		return err
	}
	if last := log.Last(); last.Term > own.vote.Term {
		own.vote.Term, own.vote.For = last.Term, 0
	}
	return log.WriteVote(own.vote)
}
