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

// retryPolicy bounds how long a failing or hanging server can delay a call. The client library would neither notice a stall
// within a response, nor retry a truncated one.
type retryPolicy struct {
	tries int
	// pause comes after the first try, and doubles.
	pause time.Duration
	// stall ends a try in which no byte has moved for so long.
	stall time.Duration
	// transfer ends a try for one object, or a listing that returns no new name. It also bounds all tries of a write
	// together, since a write must end before the writer's lock expires.
	transfer time.Duration
}

var defaultRetryPolicy = retryPolicy{tries: 6, pause: 250 * time.Millisecond, stall: 30 * time.Second, transfer: 2 * time.Minute}

// A request is safe to repeat. It calls advanced to restart the transfer timeout.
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
	stalled := time.AfterFunc(p.stall, func() { cancel(fmt.Errorf("the server has not responded for %v", p.stall)) })
	defer stalled.Stop()
	slow := time.AfterFunc(p.transfer, func() { cancel(p.errSlow()) })
	defer slow.Stop()
	err := r(context.WithValue(ctx, movedKey{}, func() { stalled.Reset(p.stall) }), func() { slow.Reset(p.transfer) })
	if err != nil && ctx.Err() != nil && !errors.Is(err, errCredentials) {
		return context.Cause(ctx)
	}
	return err
}

// isTransient reports whether another try may succeed.
func isTransient(err error) bool {
	if response, ok := errors.AsType[minio.ErrorResponse](err); ok {
		status := response.StatusCode
		return status >= http.StatusInternalServerError && status != http.StatusNotImplemented ||
			status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || response.Code == "RequestTimeout"
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !untrusted && !errors.Is(err, http.ErrSchemeMismatch) && !errors.Is(err, errCredentials) && !errors.Is(err, ErrDamaged)
}

// movedKey is the context key of the function to call when bytes have been transferred.
type movedKey struct{}

// watchedTransport reports bytes transferred in either direction, which resets the try's stall timer.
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
