// Package index folds log records into queues.
//
// Invariant: the state at record n depends on records 1 to n and on nothing
// else. Pebble may trail the log but never leads it, so losing it costs only
// time.
//
// The state has two parts. The definitions in force (users, exchanges, queues,
// bindings, connections, channels, consumers) are the records that began them,
// and are all in memory. Everything that grows with traffic is in ordered sets
// of rows, paged to Pebble, so that memory holds only the pages in use.
//
// A State belongs to one goroutine at a time. Its views may have to read a
// page, so call them inside Guard.
//
// This package is a part of the broker, and other modules cannot open a state with
// it: they use package replay. Only its errors and Guard are promised to them.
package index

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spoormq/spoor/internal/datadir"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/internal/resource/memory"
	"github.com/spoormq/spoor/wal"
)

// State is the fold of the log up to some record.
type State struct {
	store   *store
	decoder record.Decoder

	record  record.Number
	time    record.Time
	witness wal.Position
	// frozen is the record of the latest checkpoint.
	frozen record.Number

	definitions map[record.Number]*definition
	byType      map[reflect.Type]map[record.Number]*definition
	watcher     func(d Definition, inForce bool)
	// changed has the definitions that began or ended since the latest checkpoint.
	changed       map[record.Number]*definition
	definitionSum record.Hash
	// gap is the Lost record that is in force, or 0.
	gap record.Number
	// format is the Format record that is in force, or 0.
	format record.Number
	// clock is the Clock record that is in force, or 0, and clockPeriods are its own.
	clock        record.Number
	clockPeriods record.ClockPeriods

	queues    map[record.Number]*Queue
	exchanges map[record.Number]*Exchange
	jobs      map[record.Number]*Job
	// unacked is by open channel.
	unacked map[record.Number]*deliveries
}

// Open returns the state of the last checkpoint in dir, or an empty one if
// there is none. It reads the whole index once, so that damage shows here.
func Open(dir datadir.Part) (*State, error) { return OpenWithin(dir, nil) }

// OpenWithin is Open for a state that keeps to the index's parts of a budget.
func OpenWithin(dir datadir.Part, budget *memory.Budget) (*State, error) {
	s, err := open(vfs.Default, dir.String(), false, brokerSizes(budget))
	if err != nil {
		return nil, err
	}
	// These outlive the state, and must not keep it in memory.
	pages, cache := s.store.bytes, s.store.sizes.pebble
	budget.Track(memory.Pages, func() int { return int(pages.Load()) })
	budget.Track(memory.IndexCache, func() int { return cache })
	return s, nil
}

// OpenReadOnly is Open for a directory that must stay as it is. Records can be
// applied to the state, and its first Checkpoint moves it to a temporary index.
func OpenReadOnly(dir datadir.Part) (*State, error) {
	return open(vfs.Default, dir.String(), true, readerSizes)
}

func open(files vfs.FS, dir string, readOnly bool, sizes sizes) (*State, error) {
	st := newStore(sizes)
	if err := st.open(files, dir, readOnly); err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	s := newState(st)
	if err := Guard(func() { s.load(); st.checkPages() }); err != nil {
		_ = st.close()
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	return s, nil
}

func newState(st *store) *State {
	return &State{
		store:       st,
		definitions: map[record.Number]*definition{},
		byType:      map[reflect.Type]map[record.Number]*definition{},
		changed:     map[record.Number]*definition{},
		queues:      map[record.Number]*Queue{},
		exchanges:   map[record.Number]*Exchange{},
		jobs:        map[record.Number]*Job{},
		unacked:     map[record.Number]*deliveries{},
	}
}

// View returns the state of the last committed checkpoint. Unlike other
// methods it may be called from any goroutine, and the view is independent of
// s, but must be closed before s is.
func (s *State) View() (*State, error) {
	view := newState(s.store.view())
	if err := Guard(view.load); err != nil {
		_ = view.Close()
		return nil, err
	}
	return view, nil
}

// Close releases the state. Whatever came after the last Flush may be lost.
func (s *State) Close() error { return s.store.close() }

// Record returns the last record applied.
func (s *State) Record() record.Number { return s.record }

// Time returns the time of the last record applied.
func (s *State) Time() record.Time { return s.time }

// Work returns a counter of the work done so far, by which a step can end a slice. It rises by one for
// each row that is changed, and by some hundreds for each page that is read. It depends on what is in memory.
func (s *State) Work() uint64 { return s.store.work }

// Witness returns the committed block that vouched for the checkpoint that
// this state was loaded from. It ends at or after the checkpoint's record. If
// the log has no such block, the checkpoint is not of this log.
func (s *State) Witness() wal.Position { return s.witness }

// Queue returns the queue that record n declared, or nil once it has gone.
func (s *State) Queue(n record.Number) *Queue { return s.queues[n] }

// Queues returns all queues in the order of their declaration, including
// deleted ones that still have Unacked or dying messages.
func (s *State) Queues() []*Queue { return inOrder(s.queues) }

// Exchange returns the exchange that record n declared, or nil once it has gone.
func (s *State) Exchange(n record.Number) *Exchange { return s.exchanges[n] }

func inOrder[T any](byNumber map[record.Number]T) []T {
	values := make([]T, 0, len(byNumber))
	for _, n := range slices.Sorted(maps.Keys(byNumber)) {
		values = append(values, byNumber[n])
	}
	return values
}
