package backup

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/spoormq/spoor/internal/notify"
)

// retryPolicy bounds how long a server that fails or hangs holds up a call. The client
// library would neither notice a stall within an answer, nor ask again when one is cut.
type retryPolicy struct {
	tries int
	// pause comes after the first try, and doubles.
	pause time.Duration
	// stall ends a try in which no byte has moved for so long.
	stall time.Duration
	// transfer ends a try at one object, or a listing that brings no new name. It also bounds
	// all tries of a write together, which must end before the writer's lock lapses.
	transfer time.Duration
}

var defaultRetryPolicy = retryPolicy{tries: 6, pause: 250 * time.Millisecond, stall: 30 * time.Second, transfer: 2 * time.Minute}

// A request can be repeated without harm. It calls advanced to get the time for another transfer.
type request func(ctx context.Context, advanced func()) error

func (p retryPolicy) do(ctx context.Context, r request) error {
	for try, pause := 1, p.pause; ; try, pause = try+1, 2*pause {
		err := p.try(ctx, r)
		switch {
		case err == nil || ctx.Err() != nil || !isTransient(err):
			return err
		case try == p.tries:
			return fmt.Errorf("gave up after %d tries: %w", try, err)
		case notify.Sleep(ctx, pause) != nil:
			return context.Cause(ctx)
		}
	}
}

func (p retryPolicy) write(ctx context.Context, r request) error {
	ctx, cancel := context.WithTimeoutCause(ctx, p.transfer, p.errSlow())
	defer cancel()
	return p.do(ctx, r)
}

func (p retryPolicy) errSlow() error {
	return fmt.Errorf("the server has not finished in %v", p.transfer)
}

func (p retryPolicy) try(ctx context.Context, r request) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(p.stall, func() { cancel(fmt.Errorf("no answer has come for %v", p.stall)) })
	defer stalled.Stop()
	slow := time.AfterFunc(p.transfer, func() { cancel(p.errSlow()) })
	defer slow.Stop()
	err := r(context.WithValue(ctx, movedKey{}, func() { stalled.Reset(p.stall) }), func() { slow.Reset(p.transfer) })
	if err != nil && ctx.Err() != nil && !errors.Is(err, errCredentials) {
		return context.Cause(ctx)
	}
	return err
}

// isTransient reports whether another try may end otherwise.
func isTransient(err error) bool {
	if answer, ok := errors.AsType[minio.ErrorResponse](err); ok {
		status := answer.StatusCode
		return status >= http.StatusInternalServerError && status != http.StatusNotImplemented ||
			status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || answer.Code == "RequestTimeout"
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !untrusted && !errors.Is(err, http.ErrSchemeMismatch) && !errors.Is(err, errCredentials) && !errors.Is(err, ErrDamaged)
}

// movedKey has, in a try's context, the function to call when bytes have moved.
type movedKey struct{}

// watchedTransport tells a request's try of the bytes that move in either direction.
type watchedTransport struct{ http.RoundTripper }

func (t watchedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	moved, watched := r.Context().Value(movedKey{}).(func())
	if !watched {
		return t.RoundTripper.RoundTrip(r)
	}
	if r.Body != nil && r.Body != http.NoBody {
		r = r.Clone(r.Context())
		r.Body = watchedBody{r.Body, moved}
	}
	response, err := t.RoundTripper.RoundTrip(r)
	if err == nil {
		moved()
		response.Body = watchedBody{response.Body, moved}
	}
	return response, err
}

type watchedBody struct {
	io.ReadCloser
	moved func()
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if n > 0 {
		b.moved()
	}
	return n, err
}
