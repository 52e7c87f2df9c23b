package definitions

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/broker"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/replay"
	"github.com/spoormq/spoor/wal"
)

// PastQuery asks for the definitions at a moment, or now if At is zero.
type PastQuery struct {
	At replay.When
	// VHost, if set, is the only virtual host to export.
	VHost string
	// Version is Spoor's, for the file to name.
	Version string
	// Hashes asks for the users' password hashes. Otherwise they are empty.
	Hashes bool
	// Visible, if set, says which virtual hosts there were at a record.
	Visible func(vhost string, record uint64) bool
}

// Past is the definitions at a moment.
type Past struct {
	// Record is the last record at that moment, and Time that record's.
	Record uint64    `json:"record"`
	Time   time.Time `json:"time"`
	// Definitions is a [File].
	Definitions json.RawMessage `json:"definitions"`
	// LostHashes names the users whose password hash of that time is no longer kept, and is therefore empty.
	LostHashes []string `json:"lost_hashes,omitempty"`
}

// ExportAt is [Export] for a moment in history.
func ExportAt(ctx context.Context, h *replay.History, q PastQuery) (past *Past, err error) {
	err = replay.WithState(ctx, h, q.At, func(state *index.State) error {
		past = &Past{Record: uint64(state.Record()), Time: state.ClockPeriods().Wall(state.Time())}
		e := exporter{onlyVHost: q.VHost}
		if q.Visible != nil {
			e.hides = func(vhost string) bool { return !q.Visible(vhost, past.Record) }
		}
		e.read(broker.Inspect(state).Scan(nil))
		f, err := e.file(q.Version, func(u *broker.UserInfo) ([]byte, error) {
			if !q.Hashes {
				return nil, nil
			}
			stored, err := replay.LogOf(h).Payload(uint64(u.Credential))
			if errors.Is(err, wal.ErrNotKept) || errors.Is(err, wal.ErrErased) {
				past.LostHashes, err = append(past.LostHashes, u.Name), nil
			}
			return stored, err
		})
		if err == nil {
			past.Definitions, err = json.Marshal(f)
		}
		return err
	})
	return past, err
}

// temporaryQueues tells which definitions an export would leave out.
type temporaryQueues struct {
	log     *wal.Reader
	decoder record.Decoder
}

func (t *temporaryQueues) skips(r record.Record) (bool, error) {
	switch r := r.(type) {
	case *record.ExchangeDeclare:
		return isStandard(r.Name), nil
	case *record.QueueDeclare:
		return r.Owner != 0 || isServerNamed(r.Name), nil
	case *record.Bind:
		to, _, err := lookup.Read(t.log, &t.decoder, r.Destination)
		if q, ok := to.(*record.QueueDeclare); ok {
			return t.skips(q)
		} else if !errors.Is(err, wal.ErrNotKept) {
			return false, err
		}
	}
	return false, nil
}
