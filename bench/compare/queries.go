package compare

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/spoormq/spoor/amqp/wire"
	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/client"
	"github.com/spoormq/spoor/bench/process"
	"github.com/spoormq/spoor/internal/record/field"
)

// needle is the body of the one message that the searches find.
const needle = `{"total":-1,"note":"needle"}`

// queries are the arguments of spoor log. Each of them reads the whole history.
var queries = [][]string{
	{"--type", "publish", "--where", "body?.total == -1"},
	{"--type", "publish", "--where", `text contains "needle"`},
	{"--json"},
}

// Queries measures history queries on a Spoor.
type Queries struct {
	Launcher *process.Launcher
	// Live is the load whose latency is measured, Rounds times without a query and as often during each.
	Live   bench.Workload
	Rounds int
	// Progress is called before each stage.
	Progress func(stage string, messages int)
}

// A QueriesResult is what the queries cost on a history of one size.
type QueriesResult struct {
	// Messages of the headline workload were published, confirmed, delivered and acked.
	Messages int `json:"messages"`
	// Alone is the live load without a query.
	Alone   Summary       `json:"alone"`
	Queries []QueryResult `json:"queries"`
}

// A QueryResult is one query's times on a stopped broker, and the live load while it runs on a running one.
type QueryResult struct {
	Arguments []string      `json:"arguments"`
	Elapsed   time.Duration `json:"elapsed_ns"`
	CPU       time.Duration `json:"cpu_ns"`
	During    Summary       `json:"during"`
}

// Measure launches a Spoor, gives it a history of that many messages, and queries it stopped and then running.
func (q *Queries) Measure(ctx context.Context, messages int) (r QueriesResult, err error) {
	p, err := q.Launcher.Launch(ctx)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, p.Discard()) }()

	r.Messages = messages
	q.Progress("filling and archiving", messages)
	if err := fillHistory(ctx, p, messages); err != nil {
		return r, err
	}
	if err := p.Stop(ctx); err != nil {
		return r, err
	}
	q.Progress("querying the stopped broker", messages)
	for _, arguments := range queries {
		result, err := timeQuery(ctx, p, arguments)
		if err != nil {
			return r, err
		}
		r.Queries = append(r.Queries, result)
	}
	if q.Rounds == 0 {
		return r, nil
	}
	q.Progress("querying the running broker", messages)
	if err := p.Serve(ctx); err != nil {
		return r, err
	}
	return r, q.measureLive(ctx, p, &r)
}

func fillHistory(ctx context.Context, p *process.Broker, messages int) error {
	w := bench.Workloads()[0]
	w.Messages, w.Duration = messages, fillLimit
	if r, err := runChecked(ctx, bench.LaunchedTarget(p), w); err != nil {
		return err
	} else if r.Confirmed < messages {
		return fmt.Errorf("the broker confirmed only %d of %d messages", r.Confirmed, messages)
	}
	c, err := p.Dial(ctx, &wire.QueueDeclare{Queue: "needle", Durable: true}, &wire.ConfirmSelect{})
	if err != nil {
		return err
	}
	publish := wire.AppendMethod(nil, client.Channel, &wire.BasicPublish{RoutingKey: "needle"})
	properties := field.AppendProperties(nil, &field.Properties{Present: field.HasDeliveryMode, DeliveryMode: client.Persistent})
	_, err = client.RoundTrip[*wire.BasicAck](c, wire.AppendContent(publish, client.Channel, c.FrameMax, properties, []byte(needle)))
	if c.Close(); err != nil {
		return err
	}
	return awaitArchive(ctx, p)
}

// timeQuery fails unless a search finds the needle and nothing else. A listing of all events goes to the null device,
// since a reader would compete with it for the CPU.
func timeQuery(ctx context.Context, p *process.Broker, arguments []string) (QueryResult, error) {
	var found bytes.Buffer
	var out io.Writer
	if slices.Contains(arguments, "--where") {
		out = &found
	}
	began := time.Now()
	cmd, err := runQuery(ctx, p, arguments, out)
	if err != nil {
		return QueryResult{}, err
	}
	elapsed := time.Since(began)
	if out != nil && (bytes.Count(found.Bytes(), []byte(" publish ")) != 1 || !bytes.Contains(found.Bytes(), []byte("needle"))) {
		return QueryResult{}, fmt.Errorf("spoor log %q should find one message, and printed:\n%s", arguments, process.Tail(found.Bytes()))
	}
	return QueryResult{Arguments: arguments, Elapsed: elapsed, CPU: cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()}, nil
}

func runQuery(ctx context.Context, p *process.Broker, arguments []string, out io.Writer) (*exec.Cmd, error) {
	var diagnostics bytes.Buffer
	cmd := exec.CommandContext(ctx, p.Program(), append([]string{"log", "--data", p.DataDir}, arguments...)...)
	cmd.Stdout, cmd.Stderr = out, &diagnostics
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("spoor log %q: %w; its last output:\n%s", arguments, err, process.Tail(diagnostics.Bytes()))
	}
	return cmd, nil
}

// measureLive runs the load alone and during each query in turn, so that drift in the machine's speed affects all equally.
func (q *Queries) measureLive(ctx context.Context, p *process.Broker, r *QueriesResult) error {
	runs := make([][]bench.Result, 1+len(queries))
	for range q.Rounds {
		for i, arguments := range append([][]string{nil}, queries...) {
			run, err := q.runDuring(ctx, p, arguments)
			if err != nil {
				return err
			}
			runs[i] = append(runs[i], run)
		}
	}
	r.Alone = summarize("Spoor", runs[0])
	for i := range r.Queries {
		r.Queries[i].During = summarize("Spoor", runs[1+i])
	}
	return nil
}

// runDuring runs the live load, and repeats any query for as long as that takes.
func (q *Queries) runDuring(ctx context.Context, p *process.Broker, arguments []string) (bench.Result, error) {
	if err := awaitIdle(ctx, p); err != nil {
		return bench.Result{}, err
	}
	queryCtx, stop := context.WithCancel(ctx)
	var querying sync.WaitGroup
	var failure error
	querying.Go(func() {
		for arguments != nil && failure == nil && queryCtx.Err() == nil {
			if _, err := runQuery(queryCtx, p, arguments, nil); queryCtx.Err() == nil {
				failure = err
			}
		}
	})
	r, err := runChecked(ctx, bench.LaunchedTarget(p), q.Live)
	stop()
	querying.Wait()
	return r, errors.Join(err, failure)
}
