package wal

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestACopyIsNotKeptWaitingForACommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(t, Options{})
		u, err := r.StartMaintenance(t.Context())
		must(t, err)
		erased := make(chan error, 1)
		go func() {
			defer u.End()
			erased <- u.Erase(t.Context(), []uint64{1})
		}()
		synctest.Wait()
		must(t, r.Reader().Send(t.Context(), io.Discard))
		if time.Sleep(commitTimeout - time.Second); len(erased) > 0 {
			t.Fatalf("the erasure has not waited for a commit: %v", <-erased)
		}
		if err := <-erased; !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("the erasure has ended with %v", err)
		}
	})
}
