package api

import (
	"bytes"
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
)

// A running broker repairs itself, and the command reads the backup for it, so the broker never sees a store or
// its credentials. The answer to pathRepair asks for parts of files, and the command brings each to pathRepairPart.
// Each is a GET, since a follower passes all others on to its leader.
const (
	pathRepair       = "/api/repair"
	pathRepairPart   = "/api/repair-part"
	pathDamagedFiles = "/api/damaged-files"
	// repairAgain is how long a Repairer waits before it tries the same files again.
	repairAgain = 5 * time.Minute
	// maxRepairBody bounds a backup's list of files and a part of one, in bytes.
	maxRepairBody = 64 << 20
	// partPatience is how long the broker waits for a part.
	partPatience = 10 * time.Minute
	taskScrub    = "scrubbing"
)

// repairRequest is the body of a request for a repair.
type repairRequest struct {
	// Scrub asks for a search of the whole log first.
	Scrub bool
	// Backup names the backup, if there is one. It is of that Log and Timeline, and has those Files.
	Backup, Log string
	Timeline    uint32
	Files       []string
}

// repairStep is an item of the answer: the result, or else a part that is wanted under a token.
type repairStep struct {
	Result      *retention.Repairs
	Token, File string
	Offset      int64
}

// repairs are the requests for one, which wait for parts.
type repairs struct {
	node   served
	keeper *retention.Keeper
	// wanted has a chan []byte, with room for one, by its token.
	wanted sync.Map
}

func routeRepair(mux *http.ServeMux, n served, k *retention.Keeper) {
	rs := &repairs{node: n, keeper: k}
	suspect := func(values url.Values) (string, error) { return values.Get("suspect"), nil }
	mux.Handle("GET "+pathDamagedFiles, answer(n, suspect, func(ctx context.Context, _ Source, name string, out *stream[[]string]) error {
		if err := k.ScrubFile(ctx, name); err != nil {
			return err
		}
		return out.send(k.DamagedFiles())
	}))
	mux.Handle("GET "+pathRepair, http.MaxBytesHandler(http.HandlerFunc(rs.answer), maxRepairBody))
	mux.Handle("GET "+pathRepairPart, http.MaxBytesHandler(http.HandlerFunc(rs.takePart), maxRepairBody))
}

func (rs *repairs) answer(w http.ResponseWriter, r *http.Request) {
	decode := func(url.Values) (q repairRequest, err error) {
		// Only once its body has been read to the end does a request notice that its client has gone.
		body, err := io.ReadAll(r.Body)
		if err == nil {
			err = json.Unmarshal(body, &q)
		}
		return q, err
	}
	answer(rs.node, decode, func(ctx context.Context, _ Source, q repairRequest, out *stream[repairStep]) error {
		var sources []retention.Source
		if log, id := rs.node.Log(), rs.node.Log().ID(); q.Backup != "" {
			if err := backup.CheckHistory(q.Backup, backup.Summary{Log: q.Log, Timeline: q.Timeline}, hex.EncodeToString(id[:]), log.Timeline()); err != nil {
				return err
			}
			sources = append(sources, retention.Source{Name: q.Backup, Open: func(ctx context.Context) (wal.Copy, error) {
				return wal.Copy{Names: q.Files, ReadAt: func(name string, offset int64) ([]byte, error) { return rs.await(ctx, out, name, offset) }}, nil
			}})
		}
		if q.Scrub {
			err := rs.keeper.Scrub(ctx, func(done, total uint64) {
				_ = out.sendNow(frame[repairStep]{Progress: &replay.Progress{Task: taskScrub, Done: done, Total: total}})
			})
			if err != nil {
				return err
			}
		}
		result := rs.keeper.Repair(ctx, sources...)
		if err := ctx.Err(); err != nil {
			return err
		}
		return out.send(repairStep{Result: &result})
	})(w, r)
}

func (rs *repairs) await(ctx context.Context, out *stream[repairStep], file string, offset int64) ([]byte, error) {
	token, part := rand.Text(), make(chan []byte, 1)
	rs.wanted.Store(token, part)
	defer rs.wanted.Delete(token)
	if err := out.sendNow(frame[repairStep]{Item: &repairStep{Token: token, File: file, Offset: offset}}); err != nil {
		return nil, err
	}
	select {
	case data := <-part:
		return data, nil
	case <-time.After(partPatience):
		return nil, fmt.Errorf("the command has not brought %s within %v", file, partPatience)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (rs *repairs) takePart(w http.ResponseWriter, r *http.Request) {
	data, err := io.ReadAll(r.Body)
	part, ok := rs.wanted.LoadAndDelete(r.URL.Query().Get("token"))
	if err != nil || !ok {
		http.Error(w, "the repair no longer waits for this part of the backup", http.StatusGone)
		return
	}
	part.(chan []byte) <- data
}

// Repair repairs a data directory, from a backup unless store is nil. A running broker searches its log and
// repairs itself, in a cluster also from the other nodes, and is then verified. With [backup.ErrDamageLeft] there is a result too.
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
	err = Use(ctx, dataDir, options, func(s Source) (err error) {
		c, running := s.(*client)
		if !running {
			result, err = backup.Repair(ctx, dataDir, store, o)
			return err
		}
		if result, err = c.repair(ctx, store, true); err != nil {
			return err
		}
		v, err := c.Verify(ctx)
		if err == nil && len(v.Problems) > 0 {
			err = fmt.Errorf("this damage can be repaired only while the broker is stopped: %s", v.Problems[0].Message)
		}
		return err
	})
	return result, err
}

// A Repairer repairs a running broker from the backup that is being kept of it, whenever that knows of damage.
type Repairer struct {
	DataDir string
	Store   backup.Store
	Options Options

	// left is the damage that the last try could not repair, at the time tried.
	left  []string
	tried time.Time
}

// Repair returns the files that it has had repaired. What it has failed at is left alone for a while.
// failure is that of the backup's last round, which may have met damage that the broker does not know of.
func (r *Repairer) Repair(ctx context.Context, failure error) (files []string, _ error) {
	var suspect string
	if damage, ok := errors.AsType[*wal.DamageError](failure); ok {
		suspect, _ = filepath.Rel(datadir.At(r.DataDir).Log().String(), damage.Path)
	}
	err := Use(ctx, r.DataDir, r.Options, func(s Source) error {
		c, running := s.(*client)
		if !running {
			return nil
		}
		// A broker that cannot say, such as an older one, is still backed up.
		known, _ := get[[]string](ctx, c, pathDamagedFiles, url.Values{"suspect": {filepath.ToSlash(suspect)}})
		if known == nil || len(*known) == 0 || slices.Equal(*known, r.left) && time.Since(r.tried) < repairAgain {
			return nil
		}
		result, err := c.repair(ctx, r.Store, false)
		if files, r.left, r.tried = result.Files, *known, time.Now(); errors.Is(err, backup.ErrDamageLeft) {
			r.left = result.Left
		}
		return err
	})
	return files, err
}

func (c *client) repair(ctx context.Context, store backup.Store, scrub bool) (*backup.Repaired, error) {
	var done retention.Repairs
	q := repairRequest{Scrub: scrub}
	ask := func(from wal.Copy) error {
		body, _ := json.Marshal(q)
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.base+pathRepair, bytes.NewReader(body))
		if err != nil {
			return err
		}
		return exchange(c, request, func(step repairStep) error {
			if step.Result != nil {
				done = *step.Result
				return nil
			}
			// If the backup moves on and is read again, the broker knows its damage by then.
			q.Scrub = false
			return c.bringPart(ctx, from, step)
		})
	}
	var err error
	if store == nil {
		err = ask(wal.Copy{})
	} else {
		err = backup.Read(ctx, store, func(s backup.Summary, from wal.Copy) error {
			q.Backup, q.Log, q.Timeline, q.Files = store.String(), s.Log, s.Timeline, from.Names
			return ask(from)
		})
	}
	if r, ok := errors.AsType[refusal](err); ok && r.status == http.StatusNotFound {
		err = errors.New("the running broker is of an older version; stop it, and run this again")
	}
	if err == nil && len(done.Left) > 0 {
		err = fmt.Errorf("log/%s is still damaged (%s); %w", done.Left[0], done.Why, backup.ErrDamageLeft)
	}
	return &backup.Repaired{Repaired: len(done.Files) > 0, Files: done.Files, Left: done.Left}, err
}

func (c *client) bringPart(ctx context.Context, from wal.Copy, step repairStep) error {
	data, err := from.ReadAt(step.File, step.Offset)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.base+pathRepairPart+"?token="+step.Token, bytes.NewReader(data))
	if err != nil {
		return err
	}
	response, err := c.send(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}
