// Package link moves the messages of queues from one AMQP broker to another.
//
// Invariant: a message is acked at the source only after the target has
// confirmed it. So whatever dies, none is lost, and at most one batch is doubled.
//
// An emptied queue can fill again, from a retry queue or when a client gives a
// message back. So a move makes passes over all its queues until they are empty
// together. AMQP counts only Ready messages; the source's management API tells the rest.
package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/spoormq/spoor/internal/notify"
)

// The pause between two passes doubles, up to the longest.
const (
	shortestPause = 100 * time.Millisecond
	longestPause  = time.Second
)

// ErrStillArriving means that the last pass that there was time for still found messages.
var ErrStillArriving = errors.New("messages keep arriving at the source; stop its publishers, and run this again")

// Result says how far the move of a queue got.
type Result struct {
	Queue string `json:"queue"`
	Moved int    `json:"moved"`
	// Left is how many messages were at the source when it was last asked. Unless
	// Checked says that the management API counted them, those are only the Ready ones.
	Left    int  `json:"left"`
	Checked bool `json:"checked"`
	// Of those left, clients hold the Unacked, the Waiting wait to retry or to be
	// dead-lettered, and the Parked have reached a default delivery limit.
	Unacked int `json:"unacked,omitempty"`
	Waiting int `json:"waiting,omitempty"`
	Parked  int `json:"parked,omitempty"`
}

// Config says what to move.
type Config struct {
	Source, Target *amqp.Connection
	// API is the source's management API, or nil.
	API    *API
	Queues []string
	// WholeVHost means that Queues are meant to be all of the virtual host's.
	WholeVHost bool
	// Wait is how long to go on after the first pass, if messages are left.
	Wait time.Duration
	// Progress is told of each batch, and Waiting is called once if the end takes a while.
	Progress func(Result)
	Waiting  func()
}

// A Mover carries out one move.
type Mover struct {
	Config
	// Results has one for each queue, and Leftovers what the source has elsewhere.
	Results   []Result
	Leftovers []Leftover

	// refusesGet has the queues that must be consumed from.
	refusesGet map[string]bool
	// distinct means that source and target are known to be two virtual hosts.
	distinct bool
}

// New returns a mover that has asked nothing yet.
func New(config Config) *Mover {
	m := &Mover{Config: config, refusesGet: map[string]bool{}}
	named := map[string]bool{}
	for _, queue := range config.Queues {
		if !named[queue] {
			named[queue], m.Results = true, append(m.Results, Result{Queue: queue})
		}
	}
	return m
}

// Check counts the messages, and returns why any queue cannot be moved. It changes nothing.
func (m *Mover) Check(ctx context.Context) error {
	source, target := &inspector{connection: m.Source}, &inspector{connection: m.Target}
	defer source.close()
	defer target.close()
	var problems []error
	for i := range m.Results {
		r := &m.Results[i]
		err := r.countReady(source)
		if err == nil {
			if _, err = target.inspect(r.Queue); err != nil {
				err = fmt.Errorf("at the target: %w; spoor definitions import creates the queues", err)
			}
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("queue %q: %w", r.Queue, err))
		}
	}
	if len(problems) > 0 {
		return errors.Join(problems...)
	}
	return m.countAll(ctx)
}

// Run moves the messages, each queue's in order. It returns nil once there is nothing more to
// wait for, or the time for that is up: Results and Leftovers then say what is still at the
// source. When ctx ends, it finishes its batch.
func (m *Mover) Run(ctx context.Context) error {
	source := &inspector{connection: m.Source}
	defer source.close()
	var deadline time.Time
	lastMoved, wasEmpty, tell := time.Now(), false, sync.OnceFunc(m.Waiting)
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		overdue := !deadline.IsZero() && time.Now().After(deadline)
		moved, err := m.pass(ctx, source)
		if err != nil {
			return err
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(m.Wait)
		}
		if moved {
			lastMoved, pause = time.Now(), shortestPause
		}
		// Counts from before the last move prove nothing, whether they are zero or not.
		current := m.API == nil || time.Since(lastMoved) >= m.API.lag
		if err := m.countAll(ctx); err != nil {
			return err
		}
		// The queues are not counted at one instant, so a message on its way between two is missed once.
		empty := !moved && !m.expectsMore()
		switch {
		case overdue && moved:
			return ErrStillArriving
		case current && (empty && wasEmpty || overdue && !empty):
			return nil
		}
		if wasEmpty = empty; pause == longestPause {
			tell()
		}
		if err := notify.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// pass moves what is Ready in each queue when its turn comes.
func (m *Mover) pass(ctx context.Context, source *inspector) (moved bool, err error) {
	for i := range m.Results {
		r := &m.Results[i]
		before := r.Moved
		if err = r.countReady(source); err == nil && r.Left > 0 {
			err = m.transfer(ctx, r)
		}
		if err != nil {
			return false, fmt.Errorf("queue %q: %w", r.Queue, err)
		}
		moved = moved || r.Moved > before
	}
	return moved, nil
}

// expectsMore reports whether the source has messages that may yet become Ready in the queues.
func (m *Mover) expectsMore() bool {
	return slices.ContainsFunc(m.Results, func(r Result) bool { return r.Left > r.Parked }) ||
		slices.ContainsFunc(m.Leftovers, func(l Leftover) bool { return l.Kind == DeadLettering || l.Kind == Delayed })
}

func (m *Mover) countAll(ctx context.Context) (err error) {
	if m.API != nil {
		m.Leftovers, err = m.API.count(ctx, m.Results, m.WholeVHost)
	}
	return err
}

func (r *Result) countReady(source *inspector) error {
	found, err := source.inspect(r.Queue)
	if err != nil {
		return fmt.Errorf("at the source: %w", err)
	}
	if *r = (Result{Queue: r.Queue, Moved: r.Moved, Left: found.Messages}); found.Consumers > 0 {
		return errors.New("it has consumers at the source, or clients that hold its messages; stop them first")
	}
	return nil
}

// An inspector asks about queues on one channel, and on a new one after a refusal.
type inspector struct {
	connection *amqp.Connection
	channel    *amqp.Channel
}

func (i *inspector) inspect(queue string) (q amqp.Queue, err error) {
	if i.channel == nil {
		if i.channel, err = i.connection.Channel(); err != nil {
			return q, err
		}
	}
	if q, err = i.channel.QueueDeclarePassive(queue, false, false, false, false, nil); err != nil {
		i.close()
	}
	return q, err
}

func (i *inspector) close() {
	if i.channel != nil {
		_ = i.channel.Close()
		i.channel = nil
	}
}
