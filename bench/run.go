package bench

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/bench/process"
)

// Target is a broker that is running.
type Target struct {
	// URL is amqp[s]://user:password@host:port/vhost. The login defaults to guest and
	// the virtual host to "/".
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

func (t Target) dial(ctx context.Context, setup ...wire.Method) (*client.Conn, error) {
	return client.Dial(ctx, t.URL, t.patience(), setup...)
}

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
	r := Result{Workload: l.Workload}
	cpu, err := l.drive(ctx, &r.Log)
	if r.Verdict, err = l.Finish(ctx, err); err != nil {
		return Result{}, err
	}
	toConfirm, toDelivery, lag := NewHistogram(), NewHistogram(), NewHistogram()
	for _, p := range l.publishers {
		r.Confirmed += p.log.confirmed()
		r.Refused += len(p.log.refused)
		r.Elapsed = max(r.Elapsed, p.last)
		toConfirm.add(p.latency)
		lag.add(p.lag)
	}
	for _, c := range l.consumers {
		r.Deliveries += c.deliveries
		r.Elapsed = max(r.Elapsed, c.last)
		toDelivery.add(c.latency)
	}
	r.ToConfirm, r.ToDelivery, r.SendLag = toConfirm.Latency(), toDelivery.Latency(), lag.Latency()
	if r.Deliveries > 0 {
		r.Rate = float64(r.Deliveries) / r.Elapsed.Seconds()
		r.BrokerCPU = cpu.Broker / time.Duration(r.Deliveries)
		r.GeneratorCPU = cpu.Generator / time.Duration(r.Deliveries)
	}
	return r, nil
}

// drive publishes and consumes at once, and returns the CPU time that this took.
func (l *Load) drive(ctx context.Context, log *LogWork) (cpu process.CPUTimes, err error) {
	if err := l.setUp(ctx); err != nil {
		return cpu, err
	}
	if err := l.ConnectConsumers(ctx); err != nil {
		return cpu, err
	}
	logBefore, err := l.target.launched.Scrape(ctx)
	if err != nil {
		return cpu, err
	}
	before, err := process.ReadCPU(l.target.PID, l.target.otherPIDs...)
	if err != nil {
		return cpu, err
	}
	l.start = time.Now()
	l.startConsumers()
	if err := l.publish(ctx); err != nil {
		return cpu, err
	}
	if err := l.awaitDeliveries(ctx); err != nil {
		return cpu, err
	}
	after, err := process.ReadCPU(l.target.PID, l.target.otherPIDs...)
	if err != nil {
		return cpu, err
	}
	logAfter, err := l.target.launched.Scrape(ctx)
	*log = logWork(logBefore, logAfter)
	return process.CPUTimes{Broker: after.Broker - before.Broker, Generator: after.Generator - before.Generator}, err
}
