package engine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/spoormq/spoor/internal/auth"
	"github.com/spoormq/spoor/internal/notify"
	"github.com/spoormq/spoor/internal/record"
)

const (
	// refusalDelay is the least time that a refused login takes. It slows
	// guessing, and hides whether the user exists.
	refusalDelay = 250 * time.Millisecond
	// failureGap is the least time between two records of failed logins.
	failureGap = 10 * time.Second
)

var (
	errWrongLogin  = errors.New("the user name or the password is wrong")
	errRemoteGuest = errors.New("user 'guest' can only connect from loopback; add a user with 'spoor user add'")
)

type logins struct {
	checker *auth.Checker
	// failed buffers one signal.
	failed chan struct{}

	mu       sync.Mutex
	failures record.LoginFailures
}

func newLogins() logins { return logins{checker: auth.NewChecker(), failed: make(chan struct{}, 1)} }

// Authenticate returns the record of the user whom a password is valid for.
func (e *Engine) Authenticate(ctx context.Context, user, password string, from net.Addr) (record.Number, error) {
	credential, err := e.logIn(ctx, user, from, func(credential record.Number) error {
		return e.checkPassword(ctx, credential, auth.Attempt{User: user, Password: password, Host: hostOf(from).String()})
	})
	if err != nil && !errors.Is(err, errRemoteGuest) && !errors.Is(err, auth.ErrRateLimited) {
		err = errWrongLogin
	}
	return credential, err
}

// AuthenticateCertificate is Authenticate for a user whom a verified certificate names.
func (e *Engine) AuthenticateCertificate(ctx context.Context, user string, from net.Addr) (record.Number, error) {
	return e.logIn(ctx, user, from, func(credential record.Number) error {
		if credential == 0 {
			return fmt.Errorf("the certificate names the user %.255q, who does not exist", user)
		}
		return nil
	})
}

// logIn returns a user's record if check accepts it. Otherwise it counts a failure, and returns after refusalDelay.
func (e *Engine) logIn(ctx context.Context, user string, from net.Addr, check func(credential record.Number) error) (record.Number, error) {
	began := time.Now()
	// A follower's state trails its log, which may have a new user or password.
	if e.Follows() {
		if err := e.catchUp(ctx); err != nil {
			return 0, err
		}
	}
	e.mu.Lock()
	credential := e.broker.Credential(user)
	e.mu.Unlock()
	err := errRemoteGuest
	if user != "guest" || hostOf(from).IsLoopback() {
		err = check(credential)
	}
	if err == nil {
		return credential, nil
	}

	if credential == 0 {
		user = ""
	}
	l := &e.logins
	l.mu.Lock()
	l.failures = record.LoginFailures{Count: l.failures.Count + 1, User: user, Address: from.String(), Text: err.Error()}
	l.mu.Unlock()
	notify.Signal(l.failed)
	_ = notify.Sleep(ctx, refusalDelay-time.Since(began))
	return 0, err
}

func hostOf(address net.Addr) net.IP {
	if tcp, ok := address.(*net.TCPAddr); ok {
		return tcp.IP
	}
	return nil
}

func (e *Engine) checkPassword(ctx context.Context, credential record.Number, attempt auth.Attempt) error {
	if credential == 0 {
		return errWrongLogin
	}
	stored, err := e.Payload(credential)
	if err != nil {
		return err
	}
	if right, err := e.logins.checker.Check(ctx, attempt, stored); err != nil || right {
		return err
	}
	return errWrongLogin
}

// logLoginFailures logs the first failure at once, and sums up those that come soon after.
func (e *Engine) logLoginFailures(ctx context.Context) error {
	if err := e.flushLoginFailures(); err != nil {
		return err
	}
	return notify.Sleep(ctx, failureGap)
}

func (e *Engine) flushLoginFailures() error {
	l := &e.logins
	l.mu.Lock()
	failures := l.failures
	l.failures = record.LoginFailures{}
	l.mu.Unlock()
	// A follower forwards a rejected request to the leader, which counts it.
	if failures.Count == 0 || e.Follows() {
		return nil
	}
	e.logger.Warn("refused logins", "count", failures.Count, "last_user", failures.User, "last_client", failures.Address, "why", failures.Text)
	_, err := e.step(func() { e.broker.Note(&failures) })
	return err
}
