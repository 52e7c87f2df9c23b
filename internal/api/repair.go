package api

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/recovery/backup"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/logdir"
)

// A running broker repairs itself, but the command reads the backup for it, so the broker never sees the backup's
// location or credentials. The response to pathRepair requests parts of files, and the command uploads each part to
// pathRepairPart.
const (
	// repairRetryInterval is how long a BackupJob waits before it tries the same files again.
	repairRetryInterval = 5 * time.Minute
	// maxRepairBody limits the size of a backup's file list and of one part of a file, in bytes.
	maxRepairBody = 64 << 20
	// partTimeout is how long the broker waits for a part.
	partTimeout = 10 * time.Minute
	taskScrub   = "scrubbing"
)

// repairRequest is the body of a request for a repair.
type repairRequest struct {
	// Scrub requests a check of the whole log first.
	Scrub bool
	// Backup names the backup, if there is one. Log, Timeline and Files describe it.
	Backup, Log string
	Timeline    uint32
	Files       []string
}

// repairStep is an item of the response: either the result, or a request for a part, which Token identifies.
type repairStep struct {
	Result      *retention.Repairs
	Token, File string
	Offset      int64
}

// A repairHandler serves repairs, and passes each uploaded part to the repair that waits for it.
type repairHandler struct {
	// pendingParts maps a token to a chan []byte with a buffer of one.
	pendingParts sync.Map
}

// decodeSuspect returns the name of a file to scrub before the damaged files are listed. It may be empty.
func decodeSuspect(values url.Values) (string, error) { return values.Get("suspect"), nil }

func serveDamagedFiles(r *request, suspect string, out *stream[[]string]) error {
	if err := r.services.Retention.ScrubFile(r.Context(), suspect); err != nil {
		return err
	}
	return out.send(r.services.Retention.DamagedFiles())
}

func (h *repairHandler) serveRepair(r *request, _ struct{}, out *stream[repairStep]) error {
	// net/http notices that a client has disconnected only after the body has been read to its end.
	body, err := io.ReadAll(r.Body)
	var q repairRequest
	if err = cmp.Or(err, json.Unmarshal(body, &q)); err != nil {
		return err
	}
	var sources []retention.Source
	if log, id := r.engine.Log(), r.engine.Log().ID(); q.Backup != "" {
		if err := backup.CheckHistory(q.Backup, backup.Summary{Log: q.Log, Timeline: q.Timeline}, hex.EncodeToString(id[:]), log.Timeline()); err != nil {
			return err
		}
		sources = append(sources, retention.Source{Name: q.Backup, Open: func(ctx context.Context) (logdir.Copy, error) {
			return logdir.Copy{Names: q.Files, ReadAt: func(name string, offset int64) ([]byte, error) { return h.awaitPart(ctx, out, name, offset) }}, nil
		}})
	}
	if q.Scrub {
		if err := r.services.Retention.Scrub(r.Context(), taskProgress(taskScrub, out.sendProgress)); err != nil {
			return err
		}
	}
	result := r.services.Retention.Repair(r.Context(), sources...)
	return out.sendResult(&repairStep{Result: &result}, r.Context().Err())
}

func (h *repairHandler) awaitPart(ctx context.Context, out *stream[repairStep], file string, offset int64) ([]byte, error) {
	token, part := rand.Text(), make(chan []byte, 1)
	h.pendingParts.Store(token, part)
	defer h.pendingParts.Delete(token)
	if err := out.sendNow(repairStep{Token: token, File: file, Offset: offset}); err != nil {
		return nil, err
	}
	select {
	case data := <-part:
		return data, nil
	case <-time.After(partTimeout):
		return nil, fmt.Errorf("the command has not uploaded %s within %v", file, partTimeout)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (h *repairHandler) receivePart(w http.ResponseWriter, r *http.Request) {
	data, err := io.ReadAll(r.Body)
	part, ok := h.pendingParts.LoadAndDelete(r.URL.Query().Get("token"))
	if err != nil || !ok {
		http.Error(w, "the repair no longer waits for this part of the backup", http.StatusGone)
		return
	}
	part.(chan []byte) <- data
}

// Repair repairs a data directory, from a backup unless store is nil. A running broker scrubs its log, repairs itself
// (in a cluster also from the other nodes), and is then verified. The result is valid with [backup.ErrDamageLeft] too.
func Repair(ctx context.Context, dataDir string, store backup.Store, o backup.Options, options Options) (result *backup.Repaired, err error) {
	options.Progress = func(p replay.Progress) {
		unit := "records"
		if p.Task == taskScrub {
			unit = "files"
		}
		if o.Progress != nil && p.Total > 0 {
			o.Progress(p.Task, unit, p.Done, p.Total)
		}
	}
	err = dispatch(ctx, dataDir, options, func(c *client) (err error) {
		if result, err = c.repair(ctx, store, true); err != nil {
			return err
		}
		v, err := c.Verify(ctx)
		if err == nil && len(v.Problems) > 0 {
			err = fmt.Errorf("this damage can be repaired only while the broker is stopped: %s", v.Problems[0].Message)
		}
		return err
	}, func(stoppedDir) (err error) {
		result, err = backup.Repair(ctx, dataDir, store, o)
		return err
	})
	return result, err
}

// repair repairs the damage that a running broker knows of from the backup, and reports whether it has repaired any
// file. Files that it could not repair are not retried for a while. failure is the error of the backup's last round,
// which may have found damage that the broker does not know of.
func (j *BackupJob) repair(ctx context.Context, failure error) bool {
	var files []string
	var suspect string
	if damage, ok := errors.AsType[*wal.DamageError](failure); ok {
		suspect, _ = filepath.Rel(datadir.Dir(j.DataDir).Log(), damage.Path)
	}
	err := dispatch(ctx, j.DataDir, j.Options, func(c *client) error {
		// The error is ignored, so that an older broker without this route is still backed up.
		known, _ := get[[]string](ctx, c, pathDamagedFiles, url.Values{"suspect": {filepath.ToSlash(suspect)}})
		if known == nil || len(*known) == 0 || slices.Equal(*known, j.left) && time.Since(j.tried) < repairRetryInterval {
			return nil
		}
		result, err := c.repair(ctx, j.Store, false)
		if files, j.left, j.tried = result.Files, *known, time.Now(); errors.Is(err, backup.ErrDamageLeft) {
			j.left = result.Left
		}
		return err
	}, skipStopped)
	if len(files) > 0 {
		j.Logger.Warn("repaired the broker's log from the backup; check its disk", "files", files)
	}
	if err != nil && ctx.Err() == nil {
		j.Logger.Error("cannot repair the broker's log from the backup", "error", err)
	}
	return len(files) > 0
}

func (c *client) repair(ctx context.Context, store backup.Store, scrub bool) (*backup.Repaired, error) {
	var done retention.Repairs
	q := repairRequest{Scrub: scrub}
	send := func(from logdir.Copy) error {
		body, _ := json.Marshal(q)
		return call(ctx, c, http.MethodGet, pathRepair, nil, bytes.NewReader(body), func(step repairStep) error {
			if step.Result != nil {
				done = *step.Result
				return nil
			}
			// If the backup changes and is read again, the broker need not scrub a second time.
			q.Scrub = false
			return c.uploadPart(ctx, from, step)
		})
	}
	var err error
	if store == nil {
		err = send(logdir.Copy{})
	} else {
		err = backup.Read(ctx, store, func(s backup.Summary, from logdir.Copy) error {
			q.Backup, q.Log, q.Timeline, q.Files = store.String(), s.Log, s.Timeline, from.Names
			return send(from)
		})
	}
	if r, ok := errors.AsType[statusError](err); ok && r.status == http.StatusNotFound {
		err = errors.New("the running broker is of an older version; stop it, and run this again")
	}
	if err == nil && len(done.Left) > 0 {
		err = fmt.Errorf("log/%s is still damaged (%s); %w", done.Left[0], done.Why, backup.ErrDamageLeft)
	}
	return &backup.Repaired{Repaired: len(done.Files) > 0, Files: done.Files, Left: done.Left}, err
}

func (c *client) uploadPart(ctx context.Context, from logdir.Copy, step repairStep) error {
	data, err := from.ReadAt(step.File, step.Offset)
	if err != nil {
		return err
	}
	response, err := c.send(ctx, http.MethodGet, pathRepairPart, url.Values{"token": {step.Token}}, bytes.NewReader(data))
	if err != nil {
		return err
	}
	return response.Body.Close()
}
