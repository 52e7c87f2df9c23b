package api

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/recovery/backup"
)

const (
	pathPin = "/api/pin"
	// pathNoteBackup is a GET, which a follower tries itself, so that one without a leader does not wait for it.
	pathNoteBackup = "/api/note-backup"
	// maxPin is how long a backup that hangs keeps files on disk that retention has removed.
	maxPin = 24 * time.Hour
	// pinTries outlasts a change of a node's role, which ends its requests and then its socket.
	pinTries = 3
)

var errPinUsed = errors.New("the pin has served")

// routeBackup adds the request that lists the log's files, and pins them until
// the client hangs up. The client reads them from the directory, so the broker
// never sees a store or its credentials.
func routeBackup(mux *http.ServeMux, n served) {
	mux.Handle("GET "+pathNoteBackup, answer(n, decodeNothing, func(ctx context.Context, s Source, _ struct{}, _ *stream[struct{}]) error {
		return s.(*audited).reads.note(ctx, record.Read{Selection: record.ReadByBackup})
	}))
	decode := func(values url.Values) (uint64, error) { return strconv.ParseUint(values.Get("block"), 10, 64) }
	mux.Handle("GET "+pathPin, answer(n, decode, func(ctx context.Context, _ Source, block uint64, out *stream[backup.View]) error {
		if err := n.Look(ctx, func(*broker.Broker) {}); err != nil {
			return err
		}
		return backup.SourceOf(n.Log(), n.Clock)(ctx, block, func(v *backup.View) error {
			ctx, cancel := context.WithTimeout(ctx, maxPin)
			defer cancel()
			if err := out.sendNow(frame[backup.View]{Item: v}); err != nil {
				return err
			}
			<-ctx.Done()
			return nil
		})
	}))
}

// NoteBackup has the broker that runs on a data directory, if one does, log that its payloads and password hashes are copied.
func NoteBackup(ctx context.Context, dataDir string, options Options) error {
	return Use(ctx, dataDir, options, func(s Source) error {
		if c, running := s.(*client); running {
			return list(ctx, c, pathNoteBackup, nil, func(struct{}) error { return nil })
		}
		return nil
	})
}

// BackupSource returns the source for a data directory's log. If no broker runs
// on it, the source reads the directory if it may, and else fails with ErrStopped.
func BackupSource(dataDir string, options Options, evenIfStopped bool) backup.Source {
	source := backupSource(dataDir, options, evenIfStopped)
	return func(ctx context.Context, block uint64, use func(*backup.View) error) error {
		for try, used := 1, false; ; try++ {
			err := source(ctx, block, func(v *backup.View) error { used = true; return use(v) })
			if err == nil || used || try == pinTries || ctx.Err() != nil {
				return err
			}
			time.Sleep(retryGap)
		}
	}
}

func backupSource(dataDir string, options Options, evenIfStopped bool) backup.Source {
	return func(ctx context.Context, block uint64, use func(*backup.View) error) error {
		return Use(ctx, dataDir, options, func(s Source) error {
			if c, running := s.(*client); running {
				return c.pin(ctx, block, use)
			}
			if !evenIfStopped {
				return ErrStopped
			}
			log, err := recovery.ReadLog(datadir.At(dataDir))
			if err != nil {
				return err
			}
			return errors.Join(backup.SourceOf(log, nil)(ctx, block, use), log.Close())
		})
	}
}

func (c *client) pin(ctx context.Context, block uint64, use func(*backup.View) error) error {
	err := list(ctx, c, pathPin, url.Values{"block": {strconv.FormatUint(block, 10)}}, func(v backup.View) error {
		return cmp.Or(use(&v), errPinUsed)
	})
	if errors.Is(err, errPinUsed) {
		return nil
	}
	return cmp.Or(err, ErrStopped)
}
