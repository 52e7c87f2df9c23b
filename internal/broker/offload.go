package broker

// offloadPoll is how often suspended tasks are polled while work is offloaded, in milliseconds.
const offloadPoll = 2

// Offloaded is work that a task wants done outside any step, so that other clients do not wait for it.
type Offloaded struct {
	work func()
	done bool
}

// Work runs it. It uses no broker state, and may run concurrently with steps.
func (o *Offloaded) Work() { o.work() }

// EnableOffloading tells the broker that TakeOffloaded will be called. Until then tasks do all their work within steps.
func (b *Broker) EnableOffloading() { b.tasks.offloads = true }

// offload suspends the running task while work runs outside the lock. work may use only data that no step changes.
func (b *Broker) offload(work func()) {
	all := &b.tasks
	if !all.offloads || all.running == nil || all.running.atomic > 0 {
		work()
		return
	}
	o := &Offloaded{work: work}
	all.untaken = append(all.untaken, o)
	all.offloaded++
	b.await(func() bool { return o.done })
}

// HasOffloaded reports whether TakeOffloaded would return any. It may be called outside a step.
func (b *Broker) HasOffloaded() bool { return len(b.tasks.untaken) > 0 }

// TakeOffloaded returns the oldest work that has not been taken, or nil. It may be called outside a step.
func (b *Broker) TakeOffloaded() (o *Offloaded) {
	if all := &b.tasks; len(all.untaken) > 0 {
		o, all.untaken[0], all.untaken = all.untaken[0], nil, all.untaken[1:]
	}
	return o
}

// FinishOffloaded resumes the task whose work has been done.
func (b *Broker) FinishOffloaded(o *Offloaded) {
	o.done = true
	b.tasks.offloaded--
	b.setTimer(&b.tasks.due, b.now)
}
