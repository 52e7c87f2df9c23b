package index

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/spoormq/spoor/wal"
)

// neverStall is a number of memtables or tables that Pebble never reaches.
const neverStall = 1000

// open makes the Pebble in dir the store's source.
func (st *store) open(files vfs.FS, dir string, readOnly bool) error {
	// A reader needs no lock here: its lock on the log keeps writers out.
	if !readOnly {
		if err := st.lockDir(files, dir); err != nil {
			return err
		}
	}
	options := &pebble.Options{
		// Spoor's log serves as Pebble's write-ahead log.
		DisableWAL:         true,
		ReadOnly:           readOnly,
		FormatMajorVersion: pebble.FormatValueSeparation,
		// Memtables count against the cache. If they filled it, every read of a page would start from the file.
		CacheSize:    int64(st.sizes.pebble),
		MemTableSize: uint64(max(st.sizes.pebble/6, 256<<10)),
		// A stalled write would wait forever for a flush or a compaction that has failed. Instead, writers wait in
		// State.Flush, which returns on failure.
		MemTableStopWritesThreshold: neverStall,
		L0StopWritesThreshold:       neverStall,
		FS:                          pebbleFS{st.stopWritesOnFailure(files), st},
		Logger:                      pebbleLogger{st},
	}
	db, err := st.openPebble(dir, options)
	if err != nil {
		return errors.Join(err, st.unlock())
	}
	if st.source = (pebbleSource{db}); !readOnly {
		st.db = db
	}
	return nil
}

// openPebble stops waiting for pebble.Open once the store has failed, because Open waits for a flush and Pebble retries a
// failed flush forever. Such a database cannot be closed, and is leaked.
func (st *store) openPebble(dir string, options *pebble.Options) (*pebble.DB, error) {
	var db *pebble.DB
	opened := make(chan error, 1)
	outcome := sync.OnceValue(func() (err error) {
		select {
		case err = <-opened:
		case <-st.healthy.Done():
		}
		return cmp.Or(st.err(), err)
	})
	options.EventListener = &pebble.EventListener{
		BackgroundError: func(err error) {
			if st.fail(err); outcome() != nil {
				select {} // rather than retry
			}
		},
		// By default this ends the process. The read returns an error as well.
		DataCorruption: func(info pebble.DataCorruptionInfo) { st.fail(damaged(info.Details)) },
	}
	go func() {
		opened <- Guard(func() {
			var err error
			if db, err = pebble.Open(dir, options); err != nil {
				failRead(err)
			}
		})
	}()
	if err := outcome(); err != nil {
		return nil, err
	}
	return db, nil
}

// lockDir takes the lock that Pebble would take, with a clear error if another process has it.
func (st *store) lockDir(files vfs.FS, dir string) (err error) {
	if err := files.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	st.lock, err = files.Lock(files.PathJoin(dir, "LOCK"))
	if _, notOpened := errors.AsType[*fs.PathError](err); err != nil && !notOpened {
		err = fmt.Errorf("%w: cannot lock its index (%w); stop the broker that runs on it, which may be on another machine", wal.ErrLocked, err)
	}
	return err
}

func (st *store) unlock() error {
	if st.lock == nil {
		return nil
	}
	lock := st.lock
	st.lock = nil
	return lock.Close()
}

// pebbleFS wraps the file system that Pebble uses.
type pebbleFS struct {
	vfs.FS
	store *store
}

// Lock leaves locking to the store.
func (pebbleFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

func (p pebbleFS) OpenDir(name string) (vfs.File, error) {
	dir, err := p.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	return pebbleDir{dir, p.store}, nil
}

type pebbleDir struct {
	vfs.File
	store *store
}

// Sync reports its error to the store, since Pebble would panic with it on a background goroutine.
func (d pebbleDir) Sync() error {
	if err := d.File.Sync(); err != nil {
		d.store.fail(err)
	}
	return nil
}

// stopWritesOnFailure leaves the files as they were at a failure, as a crash would.
// Pebble retries its work until it is closed, and must not add to a MANIFEST whose sync has failed.
func (st *store) stopWritesOnFailure(files vfs.FS) vfs.FS {
	return errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsRead || op.Kind == errorfs.OpFileClose {
			return nil
		}
		return st.err()
	}))
}

// pebbleLogger discards Pebble's log messages. Whatever matters also arrives as an error or an event.
type pebbleLogger struct{ *store }

func (pebbleLogger) Infof(string, ...any)  {}
func (pebbleLogger) Errorf(string, ...any) {}

// Fatalf is often called on one of Pebble's goroutines, where a panic would end the process. So if an operation has failed
// with an error, Fatalf returns, and Pebble passes the error on. Any other call reports a broken invariant, after which
// Pebble must not continue.
func (l pebbleLogger) Fatalf(format string, args ...any) {
	for _, arg := range args {
		if cause, ok := arg.(error); ok {
			l.fail(cause)
			return
		}
	}
	broken := damaged(fmt.Errorf(format, args...))
	l.fail(broken)
	failRead(broken)
}
