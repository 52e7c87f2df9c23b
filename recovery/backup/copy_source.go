package backup

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/recovery"
	"github.com/spoormq/spoor/wal"
	"github.com/spoormq/spoor/wal/logdir"
)

// A Listing describes a log and its files at one moment. It is sent as JSON over the admin socket.
type Listing struct {
	Summary
	List []logdir.File
	// Earlier is the chain hash after the requested block, if the log has that block.
	Earlier string
	// Unsaved is the time of the first record after that block, or zero.
	Unsaved time.Time
	// Node is the id of the cluster's node that has the log, or 0.
	Node uint64
	// Running says that a broker is running on the log.
	Running bool
}

// A Source calls use with a listing of a log, whose files are pinned until use returns. block is the backup's last block.
type Source func(ctx context.Context, block uint64, use func(*Listing) error) error

// SourceOf returns the source for a log that this process has open. clock is the running broker's clock, or nil.
func SourceOf(log *wal.Reader, clock func(context.Context) (record.ClockReading, error)) Source {
	running := clock != nil
	if !running {
		clock = func(ctx context.Context) (record.ClockReading, error) {
			periods, err := recovery.ClockPeriods(ctx, log)
			return record.ClockReading{Now: record.At(time.Now()) - periods.Offset(), ClockPeriods: periods}, err
		}
	}
	return func(ctx context.Context, block uint64, use func(*Listing) error) error {
		pin, err := log.Pin()
		if err != nil {
			return err
		}
		defer pin.Release()
		if pin.End.Record == 0 {
			return fmt.Errorf("%s has no record yet", log.Dir())
		}
		id, micros := log.ID(), pin.Kept.Time
		if pin.End.Record > pin.Kept.Base {
			last, err := log.Record(pin.End.Record)
			if errors.Is(err, wal.ErrNotKept) { // retention has just passed it
				last.Time, err = log.Kept().Time, nil
			}
			if micros = last.Time; err != nil {
				return err
			}
		}
		now, err := clock(ctx)
		if err != nil {
			return err
		}
		v := &Listing{List: pin.Files, Node: log.Vote().Node, Running: running, Summary: Summary{
			Log: hex.EncodeToString(id[:]), Timeline: pin.Timeline, Record: pin.End.Record, Time: now.Wall(record.Time(micros)),
			Block: pin.End.Block, Chain: hex.EncodeToString(pin.End.Chain[:]), Earliest: max(pin.Kept.Payloads, 1),
			Files: len(pin.Files), Bytes: sizeOf(pin.Files),
		}}
		if at, err := log.PositionOf(block); err == nil {
			v.Earlier = hex.EncodeToString(at.Chain[:])
			if next, err := log.Record(at.Record + 1); err == nil {
				v.Unsaved = time.Now().Add(-now.Age(record.Time(next.Time)))
			}
		} else if !errors.Is(err, wal.ErrNotKept) && !errors.Is(err, wal.ErrNotFound) {
			return err
		}
		return use(v)
	}
}

// continues checks that the listed log is the one in a backup, or has grown from it.
func (v *Listing) continues(m *manifest, s Store) error {
	var why string
	switch {
	case m.Log != v.Log:
		why = "it is the backup of another log"
	case m.Timeline != v.Timeline:
		why = "a restore or a salvage has begun a new timeline"
	case m.Block > v.Block && v.Node != 0:
		return fmt.Errorf("%s %w, and reaches further than this one, to record %d; try again once this node has caught up", s, ErrStoreBusy, m.Record)
	case m.Block > v.Block:
		why = fmt.Sprintf("it reaches further than this log, to record %d", m.Record)
	case m.Block > 0 && v.Earlier != "" && v.Earlier != m.Chain:
		why = "it is the backup of a copy of this log, which has since diverged"
	default:
		return nil
	}
	return fmt.Errorf("%s %w: %s; back up to an empty destination", s, ErrOtherHistory, why)
}
