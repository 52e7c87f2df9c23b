package session

import "github.com/spoormq/spoor/internal/record/field"

// celeryProduct is the library that Celery's connections name.
const celeryProduct = "py-amqp"

// detectCelery finds out from a delivery's properties whether the client is a Celery worker.
//
// A worker keeps each ETA task unacked until it is due, and raises its prefetch
// by one to make up for it. It sends that with global=false, which applies only to
// later consumers, so a few such tasks would stall it. For a worker, and for
// no other client, the new limit therefore applies to running consumers too.
//
// Its handshake is that of any py-amqp program. But it is sent tasks, and
// it raises its prefetch only after it has received one.
func (s *Session) detectCelery(rawProperties []byte) {
	if s.Product != celeryProduct || s.celeryWorker.Load() {
		return
	}
	p, err := field.ParseProperties(rawProperties)
	s.celeryWorker.Store(err == nil && field.Lookup[string](p.Headers, "task") != "" && field.Lookup[string](p.Headers, "id") != "")
}
