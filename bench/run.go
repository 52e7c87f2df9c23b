package bench

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/bench/process"
	"github.com/spoormq/spoor/internal/notify"
)

// Target is a broker that is running.
type Target struct {
	// URL is amqp[s]://user:password@host:port/vhost. The login defaults to guest and
	// the virtual host to "/". With valkey://host:port, the queues are streams with consumer groups.
	URL string
	// PID is the broker's process on this machine, or 0 to leave its CPU unmeasured.
	PID int
	// Patience is how long the broker may go without making progress; 0 means 30 s.
	Patience time.Duration

	launched  *process.Broker // if it is a Spoor, a run reads its metrics
	otherPIDs []int           // the cluster's other nodes
}

// LaunchedTarget returns the target for a broker that this process started. The CPU time of a
// cluster's other nodes is added to the broker's, and its metrics are not read, since they would
// cover only part of the work.
func LaunchedTarget(p *process.Broker, otherNodes ...*process.Broker) Target {
	t := Target{URL: p.URL(), PID: p.PID(), launched: p}
	for _, node := range otherNodes {
		t.launched, t.otherPIDs = nil, append(t.otherPIDs, node.PID())
	}
	return t
}

// Validate reports a Target that cannot be used, without connecting to it.
func (t Target) Validate() error {
	if t.PID < 0 || t.Patience < 0 {
		return errors.New("the process id and the patience must not be negative")
	}
	_, err := client.ParseURL(t.URL)
	return err
}

func (t Target) patience() time.Duration { return cmp.Or(t.Patience, client.DefaultTimeout) }

// Result is what one run measured. Its figures mean little unless the Verdict is a pass.
type Result struct {
	Workload Workload `json:"workload"`
	Verdict  Verdict  `json:"verdict"`

	Confirmed  int `json:"confirmed"` // or committed
	Refused    int `json:"refused"`
	Deliveries int `json:"deliveries"`

	// Elapsed runs from the first publish until the last confirm and the last delivery.
	Elapsed time.Duration `json:"elapsed_ns"`
	Rate    float64       `json:"deliveries_per_second"`

	ToConfirm  Latency `json:"to_confirm"`
	ToDelivery Latency `json:"to_delivery"`
	// SendLag is how late the messages of a paced load were sent. ToConfirm and ToDelivery include it.
	SendLag Latency `json:"send_lag,omitzero"`

	// User and system time per delivery, or 0 where it was not measured.
	BrokerCPU    time.Duration `json:"broker_cpu_ns,omitzero"`
	GeneratorCPU time.Duration `json:"generator_cpu_ns,omitzero"`

	// Log is known only for a Spoor that was launched.
	Log LogWork `json:"log,omitzero"`
}

// LogWork is the disk activity of a Spoor's log during a run, excluding the setup of queues and
// connections.
type LogWork struct {
	Syncs          float64 `json:"syncs_per_second"`
	Bytes          float64 `json:"bytes_per_second"`
	RecordsPerSync float64 `json:"records_per_sync"`
}

func logWork(before, after process.Metrics) LogWork {
	syncs, elapsed := after.Syncs-before.Syncs, after.At.Sub(before.At)
	if syncs == 0 {
		return LogWork{}
	}
	return LogWork{syncs / elapsed.Seconds(), (after.Written - before.Written) / elapsed.Seconds(), (after.Records - before.Records) / syncs}
}

// Run sends load to the target, on queues that it declares and then removes. An error means that the run
// could not be completed. Lost or damaged messages are reported in the Verdict instead.
func Run(ctx context.Context, target Target, w Workload) (Result, error) {
	if err := errors.Join(target.Validate(), w.Validate()); err != nil {
		return Result{}, err
	}
	ctx, l := NewLoad(ctx, target, w)
	return l.Run(ctx)
}

// Run publishes and consumes at the same time, and then calls Finish.
func (l *Load) Run(ctx context.Context) (Result, error) {
	var u usage
	err := l.setUp(ctx)
	if err == nil {
		err = l.ConnectConsumers(ctx)
	}
	if err == nil {
		u, err = l.measure(ctx, func() error {
			l.start = time.Now()
			l.startConsumers()
			if err := l.publish(ctx); err != nil {
				return err
			}
			return l.awaitDeliveries(ctx)
		})
	}
	if err == nil && l.variant.Deduplicate {
		err = l.resend(ctx)
	}
	return l.result(ctx, u, 0, err)
}

// RunBacklog publishes everything, calls prepare with the time of the first publish, consumes, and calls Finish. The
// result's time and CPU cover only the consuming, which for a Schedule begins when the first message falls due.
func (l *Load) RunBacklog(ctx context.Context, prepare func(began time.Time) error) (Result, error) {
	var u usage
	_, _, err := l.Fill(ctx)
	if err == nil {
		err = l.ConnectConsumers(ctx)
	}
	if err == nil {
		err = prepare(l.start)
	}
	if s := l.variant.Schedule; err == nil && s.Hold != "" {
		err = notify.Sleep(ctx, s.First-scheduleLead-l.now())
	}
	from := l.now()
	if err == nil {
		u, err = l.measure(ctx, func() error {
			from = l.now()
			return l.Drain(ctx)
		})
	}
	return l.result(ctx, u, from, err)
}

// scheduleLead lets the consumers subscribe before the first message falls due.
const scheduleLead = 20 * time.Millisecond

// result calls Finish, and sums up a run that was measured from the given time.
func (l *Load) result(ctx context.Context, u usage, from time.Duration, err error) (Result, error) {
	r := Result{Workload: l.Workload, Log: u.log}
	if r.Verdict, err = l.Finish(ctx, err); err != nil {
		return Result{}, err
	}
	toConfirm, toDelivery, lag := NewHistogram(), NewHistogram(), NewHistogram()
	for _, p := range l.publishers {
		r.Confirmed += p.log.confirmed()
		r.Refused += len(p.log.refused)
		r.Elapsed = max(r.Elapsed, p.last-from)
		toConfirm.add(p.latency)
		lag.add(p.lag)
	}
	for _, c := range l.consumers {
		r.Deliveries += c.deliveries
		r.Elapsed = max(r.Elapsed, c.last-from)
		toDelivery.add(c.latency)
	}
	r.ToConfirm, r.ToDelivery, r.SendLag = toConfirm.Latency(), toDelivery.Latency(), lag.Latency()
	if r.Deliveries > 0 {
		r.Rate = float64(r.Deliveries) / r.Elapsed.Seconds()
		r.BrokerCPU = u.cpu.Broker / time.Duration(r.Deliveries)
		r.GeneratorCPU = u.cpu.Generator / time.Duration(r.Deliveries)
	}
	return r, nil
}

// usage is what the measured part of a run took.
type usage struct {
	cpu process.CPUTimes
	log LogWork
}

func (l *Load) measure(ctx context.Context, work func() error) (usage, error) {
	logBefore, err := l.target.launched.Scrape(ctx)
	if err != nil {
		return usage{}, err
	}
	cpu, err := process.MeasureCPU(work, l.target.PID, l.target.otherPIDs...)
	if err != nil {
		return usage{}, err
	}
	logAfter, err := l.target.launched.Scrape(ctx)
	return usage{cpu, logWork(logBefore, logAfter)}, err
}
