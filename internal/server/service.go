// Package server runs a broker as a process does: a node, and the ports and
// the socket that lead to it.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/api"
	"github.com/spoormq/spoor/internal/api/console"
	"github.com/spoormq/spoor/internal/api/rabbitmq"
	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/engine"
	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/internal/server/metrics"
	"github.com/spoormq/spoor/replay/republish"
	"github.com/spoormq/spoor/wal"
)

// progressGap is the least time between two lines about a long recovery.
const progressGap = 2 * time.Second

// Config is what `spoor serve` is told.
type Config struct {
	DataDir, Version string
	// These are the addresses to listen on. An empty one is not used.
	AMQP, HTTP, AMQPS, HTTPS string
	TLS                      TLS
	MaxMessageSize           int
	MaxConnections           int
	// MemoryLimit is the memory that the process may use: by default its cgroup's limit, if it has one.
	MemoryLimit   int64
	MetricsAccess string
	Cluster       Cluster
	Storage       retention.Options
	Log           wal.Options
	Logger        *slog.Logger
}

// Run serves until ctx ends or the broker fails, and returns nil after a clean
// stop. It logs "ready" with its addresses once it serves.
func Run(ctx context.Context, config Config) error {
	// The certificates and the ports come first, so that a mistake in them leaves the directory as it is.
	p, err := listen(config)
	if err != nil {
		return err
	}
	defer p.close()
	budget, undo := limitMemory(config.MemoryLimit)
	defer undo()
	web := startWeb(p, budget, config.Logger)
	defer web.close()
	config.Logger.Info("starting", p.addresses()...)

	proc := &process{Config: config, metrics: metrics.New(), ports: p, listeners: p.listeners(), web: web}
	nodeConfig := engine.Config{
		DataDir: config.DataDir, Version: config.Version,
		MaxMessageSize: config.MaxMessageSize, MaxConnections: config.MaxConnections,
		Log: config.Log, Memory: budget, Logger: config.Logger, Progress: tellProgress(config.Logger, web), Skew: skew,
	}
	proc.MaxConnections = nodeConfig.AMQP().MaxConnections
	proc.metrics.Instrument(&nodeConfig)
	if config.Cluster.Address == "" {
		err = proc.runAlone(ctx, nodeConfig)
	} else {
		err = proc.runInCluster(ctx, nodeConfig)
	}
	if err == nil {
		config.Logger.Info("stopped")
	}
	return err
}

// A process is what outlasts its nodes.
type process struct {
	Config
	metrics   *metrics.Metrics
	ports     *ports
	listeners []rabbitmq.Listener
	web       *web
}

func (p *process) runAlone(ctx context.Context, config engine.Config) error {
	n, err := engine.Open(ctx, config)
	if err != nil {
		return err
	}
	err = p.serve(ctx, n, nil, func(routes http.Handler) (shut func()) {
		p.ports.serveAMQP(n.ServeAMQP)
		p.web.open(routes)
		p.sayReady()
		return p.web.close
	})
	// Whatever reads the node ends before it does.
	return errors.Join(err, n.Close())
}

func (p *process) sayReady() {
	p.Logger.Info("ready", append(p.ports.addresses(), "data", p.DataDir, "version", p.Version)...)
}

// serve starts all that runs beside a node, and has stopped it when it returns.
// spell is nil on a single node. open lets clients in, and its shut ends their requests.
func (p *process) serve(ctx context.Context, n *engine.Node, spell *cluster.Spell, open func(routes http.Handler) (shut func())) (err error) {
	services := api.Services{Lookups: lookup.Open(p.DataDir, n.Log()), Cluster: spell}
	stopFollowing := services.Lookups.Follow(p.Logger)
	defer stopFollowing()
	// The keeper comes before the replays, so that a full disk blocks their first copy.
	p.Storage.Logger = p.Logger
	services.Keeper = retention.Start(n, p.Storage)
	defer services.Keeper.Close()
	p.web.keeper.Store(services.Keeper)
	replays := republish.Config{DataDir: p.DataDir, Lookups: services.Lookups, Logger: p.Logger}
	if spell != nil {
		replays.FetchLogin = spell.FetchLogin
	}
	if n.Follows() {
		defer republish.Follow(n, replays).Close()
	} else {
		services.Replays, err = republish.Start(context.WithoutCancel(ctx), n, replays)
		if err != nil {
			return err
		}
		defer services.Replays.Close()
	}
	socket := api.Serve(n, p.DataDir, services, p.Logger)
	routes := http.NewServeMux()
	api := rabbitmq.New(n, services, rabbitmq.Options{
		Version: p.Version, MaxMessageSize: p.MaxMessageSize, MaxConnections: p.MaxConnections, Listeners: p.listeners, Events: p.metrics.Events,
	})
	defer api.Close()
	n.SetClusterNamer(api.ClusterName)
	if spell != nil {
		spell.Vitals = api.Vitals
	}
	p.metrics.Watch(metrics.Sources{
		Node: n, Keeper: services.Keeper, Lookups: services.Lookups, Cluster: spell,
		Identity: api.Identity, Version: p.Version, MaxConnections: p.MaxConnections,
	})
	routes.Handle("GET /metrics", api.GuardMetrics(p.MetricsAccess, p.metrics.Handler()))
	routes.Handle("/api/", api)
	console.Mount(routes)
	shut := open(routes)

	select {
	case <-ctx.Done():
	case <-n.Failed():
	}
	// The socket's clients are told that the broker has stopped, before they could be cut off.
	err = socket.Close()
	shut()
	return err
}

// tellProgress logs the first report of a recovery that takes more than one,
// and then one now and then. The readiness route has the latest.
func tellProgress(logger *slog.Logger, web *web) func(done, total uint64) {
	var last time.Time
	return func(done, total uint64) {
		web.recovering(done, total)
		if done < total && time.Since(last) >= progressGap {
			last = time.Now()
			logger.Info("recovering", "records", done, "of", total)
		}
	}
}
