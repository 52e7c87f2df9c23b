package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"syscall"

	"github.com/spoormq/spoor/internal/cluster/replica"
	"github.com/spoormq/spoor/internal/engine"
)

// A RoleRun is one term as leader, or the time as follower between two. The engine keeps that role until the next
// call of [Cluster.NextRole]. The server starts its services, calls StartServing, waits for Context or for the
// engine to fail, calls StopServing, stops its services, and calls End.
type RoleRun struct {
	cluster *Cluster
	// term is 0 on a follower.
	term uint64
	// ctx ends when the role should. A handOver as its cause names the next leader.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup
	// err is what End was given.
	err error

	// handlers are for the requests that other nodes forward. They and vitals do not change once it is serving.
	handlers map[Ingress]http.Handler
	vitals   func() Vitals
	requests requestTracker
	// serving is guarded by the Cluster's lock.
	serving bool
}

type handOver struct{ to uint64 }

func (handOver) Error() string { return "leadership is being handed over" }

// NextRole gives the engine its next role, after the last one's End. It first founds or joins the
// cluster, or copies the leader's log, if this node has to. ctx must be the same in every call.
//
// It returns no role once ctx has ended or the node has failed, and then no error after a clean stop. It has then closed the engine.
func (c *Cluster) NextRole(ctx context.Context) (role *RoleRun, err error) {
	for err == nil {
		if c.currentMember() == nil {
			if err = c.openMember(ctx); err != nil {
				break
			}
		}
		if role, err = c.switchRole(ctx); role != nil {
			return role, nil
		}
		if err = c.closeMember(err); !errors.Is(err, replica.ErrBehind) {
			break
		}
		c.logger.Warn("this node has been away for longer than the leader's history, and will copy its log")
		err = c.replaceLog(ctx)
	}
	switch {
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		return nil, nil
	case errors.Is(err, syscall.ENOSPC):
		return nil, fmt.Errorf("%w; make room and start this node again, or give the cluster a max-size that fits its smallest disk", err)
	}
	return nil, err
}

// switchRole is NextRole for a node that has its log open. If it returns no role, it has closed the engine.
func (c *Cluster) switchRole(ctx context.Context) (*RoleRun, error) {
	m, last := c.currentMember(), c.role
	c.update(func() { c.role = nil })
	var err error
	switch {
	case last == nil:
	case last.term != 0:
		next, _ := errors.AsType[handOver](context.Cause(last.ctx))
		if err = errors.Join(last.err, c.engine.StepDown()); err == nil {
			c.handOver(m, next.to, last.term)
		}
		err = c.unlessDeposed(err, last.term)
	case last.err != nil || c.engine.Err() != nil || ctx.Err() != nil:
		err = errors.Join(last.err, c.engine.StepDown())
	case !c.declineLeadership(ctx, m):
		if term := m.Lead(engine.ErrDeposed); term != nil {
			if err = c.engine.Lead(ctx, engine.Term{Node: c.config.Address, Number: term.Number, Group: term.Group, Run: term.Run}); err == nil {
				return c.beginRole(ctx, term.Number, c.promoteLearners, c.upgradeFormat, c.watchClocks), nil
			}
			err = c.unlessDeposed(err, term.Number)
		}
	}
	status := m.Status()
	if err == nil && status.Failure == nil && (last == nil || ctx.Err() == nil) {
		if err = c.engine.Follow(ctx); err == nil {
			return c.beginRole(ctx, 0, c.awaitElection, c.watchClocks), nil
		}
	}
	if err = errors.Join(err, c.engine.Close()); status.Failure != nil {
		return nil, status.Failure
	}
	return nil, err
}

// unlessDeposed drops the error of a leader that has lost its majority, since that goes on as a follower.
func (c *Cluster) unlessDeposed(err error, term uint64) error {
	if !errors.Is(err, engine.ErrDeposed) {
		return err
	}
	c.logger.Warn("this node has lost leadership, and has dropped its clients and what was not committed", "term", term)
	return nil
}

func (c *Cluster) beginRole(ctx context.Context, term uint64, workers ...func(*RoleRun)) *RoleRun {
	r := &RoleRun{cluster: c, term: term, handlers: map[Ingress]http.Handler{}}
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	r.requests.open, r.requests.interrupt = context.WithCancel(context.Background())
	c.update(func() { c.role = r })
	for _, work := range workers {
		r.workers.Go(func() { work(r) })
	}
	return r
}

// awaitElection ends a follower's role once this node can lead.
func (c *Cluster) awaitElection(r *RoleRun) {
	c.currentMember().Await(r.ctx, func(s replica.Status) bool { return s.CanLead })
	r.cancel(nil)
}

// Context ends when the node is to change its role, or to stop.
func (r *RoleRun) Context() context.Context { return r.ctx }

// StartServing begins to take clients, and requests from other nodes. Call it
// after [Cluster.Route]. vitals adds to the node's Report until StopServing.
func (r *RoleRun) StartServing(vitals func() Vitals) {
	r.cluster.update(func() { r.vitals, r.serving = vitals, true })
}

// StopServing takes no more clients, and interrupts and waits for the HTTP requests that are under way.
func (r *RoleRun) StopServing() {
	r.cluster.update(func() { r.serving = false })
	r.requests.drain()
}

// End says that the server no longer uses the engine. An error stops the node, unless it has been deposed.
func (r *RoleRun) End(err error) {
	r.err = err
	r.cancel(nil)
	r.StopServing()
	r.workers.Wait()
}

// currentRole returns nil between two roles.
func (c *Cluster) currentRole() *RoleRun {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.role
}

// servingRole returns the present role from StartServing to StopServing, and otherwise nil.
func (c *Cluster) servingRole() *RoleRun {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.role == nil || !c.role.serving {
		return nil
	}
	return c.role
}

// leading is servingRole for a leader only.
func (c *Cluster) leading() *RoleRun {
	if r := c.servingRole(); r != nil && r.term != 0 {
		return r
	}
	return nil
}
