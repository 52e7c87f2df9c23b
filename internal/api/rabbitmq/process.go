package rabbitmq

import (
	"cmp"
	"context"
	"math"
	"os"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/cluster"
	"github.com/spoormq/spoor/internal/resource/processors"
	"github.com/spoormq/spoor/internal/retention"
)

// processStart is global because a cluster's node creates a new API at each change of role.
var processStart = time.Now()

// Vitals returns the resource usage and alarms of this process.
func (a *API) Vitals() cluster.Vitals {
	samples := []metrics.Sample{
		{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}, {Name: "/memory/classes/heap/free:bytes"},
		{Name: "/sched/goroutines:goroutines"}, {Name: "/sched/goroutines/runnable:goroutines"},
	}
	metrics.Read(samples)
	manager, r := a.services.Retention, a.process.read()
	r.MemoryUnused, r.Goroutines, r.Runnable = samples[2].Value.Uint64(), samples[3].Value.Uint64(), samples[4].Value.Uint64()
	r.MemoryLimit, r.DiskLimit = cmp.Or(uint64(manager.MemoryWatermark()), r.MemoryLimit), manager.DiskFreeLimit()
	r.DiskAlarm, r.MemoryAlarm = manager.Alarms()
	v := cluster.Vitals{
		PID: os.Getpid(), Processors: processors.Count(), Uptime: time.Since(processStart),
		Memory: samples[0].Value.Uint64() - samples[1].Value.Uint64(), DiskFree: manager.Stats().Free, Alarm: a.engine.Blocked(), Resources: &r,
	}
	v.RetentionGap, _ = manager.KeptForGap(context.Background()) // retention reports a failure
	if waiting := manager.Limits().Waiting; waiting != nil {
		v.WaitingLimits = retention.Describe(*waiting)
	}
	return v
}

// processStats caches the operating system's figures for the process. They are read at most once a second, since
// counting open files may mean listing them.
type processStats struct {
	mu     sync.Mutex
	readAt time.Time
	last   cluster.Resources
}

func (p *processStats) read() cluster.Resources {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.readAt) < time.Second {
		return p.last
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// The collector leaves out what it cannot read, and reports no error.
	families, _ := registry.Gather()
	figures := map[string]float64{}
	for _, f := range families {
		figures[f.GetName()] = f.GetMetric()[0].GetGauge().GetValue()
	}
	machine, _ := memlimit.FromSystem()
	p.readAt, p.last = time.Now(), cluster.Resources{
		MemoryLimit: machine, Resident: uint64(figures["process_resident_memory_bytes"]),
		OpenFiles: uint64(figures["process_open_fds"]), OpenFileLimit: uint64(min(figures["process_max_fds"], math.MaxInt32)),
	}
	return p.last
}

// alarmsIn returns a node's alarms. If the node does not say which resource is short, it is assumed to be disk.
func alarmsIn(v *cluster.Vitals) (disk, memory bool) {
	if r := v.Resources; r != nil && r.MemoryAlarm {
		return r.DiskAlarm, true
	}
	return v.Alarm != "", false
}

func nodeMemory(show func(*cluster.Vitals) any) handler {
	return func(req *request) (any, error) {
		named := req.namedMembers()
		if len(named) == 0 {
			return nil, httpport.ErrNotFound
		}
		return object{"memory": show(named[0].Vitals)}, nil
	}
}

// erlangMemory lists the memory categories that only Erlang has. Typed clients require all of them.
var erlangMemory = []string{
	"connection_readers", "connection_writers", "connection_channels", "connection_other", "queue_procs", "quorum_queue_procs",
	"quorum_queue_dlx_procs", "stream_queue_procs", "stream_queue_replica_reader_procs", "stream_queue_coordinator_procs", "plugins",
	"metadata_store", "other_proc", "metrics", "mgmt_db", "mnesia", "quorum_ets", "metadata_store_ets", "other_ets", "binary", "msg_index",
	"code", "atom",
}

const memoryNotAvailable = "not_available"

// memoryKinds add up to the larger of the allocated and the resident memory. Go does not break its memory down any
// further.
func memoryKinds(v *cluster.Vitals) map[string]uint64 {
	r := v.Resources
	kinds := map[string]uint64{
		"other_system": v.Memory - r.MemoryUnused, "allocated_unused": r.MemoryUnused, "reserved_unallocated": max(r.Resident, v.Memory) - v.Memory,
	}
	for _, name := range erlangMemory {
		kinds[name] = 0
	}
	return kinds
}

func showMemory(v *cluster.Vitals) any {
	if v == nil || v.Resources == nil {
		return memoryNotAvailable
	}
	o := object{"strategy": "allocated", "total": object{"rss": v.Resources.Resident, "allocated": v.Memory, "erlang": v.Memory - v.Resources.MemoryUnused}}
	for name, size := range memoryKinds(v) {
		o[name] = size
	}
	return o
}

// showMemoryShares is showMemory in percent.
func showMemoryShares(v *cluster.Vitals) any {
	if v == nil || v.Resources == nil {
		return memoryNotAvailable
	}
	o := object{"total": 100}
	for name, size := range memoryKinds(v) {
		o[name] = math.Round(100 * float64(size) / float64(max(v.Resources.Resident, v.Memory)))
	}
	return o
}
