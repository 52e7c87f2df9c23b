package broker

// offloadPoll is how often tasks that wait for one with offloaded work look whether they can go on, in milliseconds.
const offloadPoll = 2

// Offloaded is work that a task wants done outside any step, so that nobody else waits for it.
type Offloaded struct {
	work func()
	done bool
}

// Work does it. It uses nothing of the broker's, and may run beside its steps.
func (o *Offloaded) Work() { o.work() }

// EnableOffloading promises that somebody calls TakeOffloaded. Until then tasks do all their work within steps.
func (b *Broker) EnableOffloading() { b.tasks.offloads = true }

// offload suspends the running task while work is done. That may use only what no step changes.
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

// TakeOffloaded returns the oldest work that nobody has taken, or nil. It may be called outside a step.
func (b *Broker) TakeOffloaded() (o *Offloaded) {
	if all := &b.tasks; len(all.untaken) > 0 {
		o, all.untaken[0], all.untaken = all.untaken[0], nil, all.untaken[1:]
	}
	return o
}

// FinishOffloaded lets a task go on whose work has been done.
func (b *Broker) FinishOffloaded(o *Offloaded) {
	o.done = true
	b.tasks.offloaded--
	b.setAlarm(&b.tasks.due, b.now)
}
