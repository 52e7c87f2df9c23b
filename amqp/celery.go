package amqp

import (
	"sync/atomic"

	"github.com/spoormq/spoor/internal/record/field"
)

// celeryProduct is the library that Celery's connections name.
const celeryProduct = "py-amqp"

// A celeryWatch finds out whether a connection is a Celery worker's.
//
// A worker holds each ETA task unacked until it is due, and raises its prefetch
// by one to make up for it. It sends that with global=false, which reaches only
// later consumers, so a few such tasks would stall it. For a worker, and for
// nobody else, the new limit therefore reaches running consumers too.
//
// Its handshake is that of any py-amqp program. What gives it away is that it
// is sent a task, and it can only raise its prefetch after that.
type celeryWatch struct {
	possible bool
	seen     atomic.Bool
}

// look examines the properties of a delivery, before it is sent.
func (w *celeryWatch) look(rawProperties []byte) {
	if !w.possible || w.seen.Load() {
		return
	}
	p, err := field.ParseProperties(rawProperties)
	w.seen.Store(err == nil && tableValue[string](p.Headers, "task") != "" && tableValue[string](p.Headers, "id") != "")
}
