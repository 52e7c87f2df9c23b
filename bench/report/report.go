// Package report formats the results of `spoor bench` as text tables. format.go has the formats of single
// figures.
//
// It is not a promised API.
package report

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/spoormq/spoor/bench"
	"github.com/spoormq/spoor/bench/compare"
)

// Result shows one run.
func Result(r bench.Result) string {
	verdict := "every confirmed message arrived intact, once and in order"
	if err := r.Verdict.Err(); err != nil {
		verdict = "FAILED"
	}
	rows := [][]string{
		{"Rate", Count(r.Rate) + " deliveries/s"},
		{"Messages", fmt.Sprintf("%s confirmed, %s refused, %s deliveries in %s",
			Count(r.Confirmed), Count(r.Refused), Count(r.Deliveries), duration(r.Elapsed))},
		{"Check", verdict},
	}
	if r.BrokerCPU > 0 {
		rows = append(rows, []string{"CPU per delivery", "broker " + duration(r.BrokerCPU) + ", generator " + duration(r.GeneratorCPU)})
	}
	latency := func(name string, l bench.Latency) []string {
		return []string{name, duration(l.P50), duration(l.P90), duration(l.P99), duration(l.P999), duration(l.Max)}
	}
	rows = append(rows, nil, []string{"Latency", "p50", "p90", "p99", "p99.9", "max"},
		latency("to confirm", r.ToConfirm), latency("to delivery", r.ToDelivery))
	if r.Workload.Rate > 0 {
		rows = append(rows, latency("of which sent late", r.SendLag))
	}
	return describe(r.Workload) + "\n\n" + table(rows)
}

// Summaries shows each contender's figures, and how many times better the first contender's are.
func Summaries(w bench.Workload, summaries []compare.Summary) string {
	first := summaries[0]
	rows := [][]string{
		{"Medians of " + strconv.Itoa(len(first.Runs))},
		{"deliveries/s"}, {"  slowest to fastest"}, {"p99 to confirm"}, {"p99 to delivery"},
		{"broker CPU per delivery"}, {"generator CPU per delivery"},
	}
	for i, s := range summaries {
		slowest, fastest := s.Rate, s.Rate
		for _, r := range s.Runs {
			slowest, fastest = min(slowest, r.Rate), max(fastest, r.Rate)
		}
		addColumn(rows, s.Contender, Count(s.Rate), Count(slowest)+" to "+Count(fastest),
			duration(s.ToConfirmP99), duration(s.ToDeliveryP99), duration(s.BrokerCPU), duration(s.GeneratorCPU))
		if i > 0 {
			addColumn(rows, first.Contender+"'s lead", ratio(first.Rate, s.Rate), "",
				ratio(s.ToConfirmP99, first.ToConfirmP99), ratio(s.ToDeliveryP99, first.ToDeliveryP99),
				ratio(s.BrokerCPU, first.BrokerCPU), "")
		}
	}
	return "\n" + describe(w) + "\n\n" + table(append(rows, nil))
}

// Sweep has a row for each value of the setting and each contender that ran it.
func Sweep(setting string, results []compare.Step) string {
	rows := [][]string{nil, {setting, "", "deliveries/s", "p99 to confirm", "p99 to delivery", "broker CPU", "fsyncs/s", "records per fsync"}}
	for _, r := range results {
		for _, s := range r.Summaries {
			if len(s.Runs) > 0 {
				rows = append(rows, []string{
					Count(r.Value), s.Contender, Count(s.Rate), duration(s.ToConfirmP99), duration(s.ToDeliveryP99),
					duration(s.BrokerCPU), measured(s.Log.Syncs), measured(s.Log.RecordsPerSync),
				})
			}
		}
	}
	return fmt.Sprintf("\n%s\nEach row changes only its %s.\n", describe(results[0].Workload), setting) + table(append(rows, nil))
}

// Limits shows how much of the machine's CPU Spoor used, and of the disk at its best.
func Limits(results []compare.Step, disk []compare.DiskResult) string {
	rows := [][]string{nil, {"Raw durable writes", "size", "a second", "MiB/s", "p50", "p99"}}
	var mostBytes, mostSyncs float64
	for _, d := range disk {
		mostBytes, mostSyncs = max(mostBytes, d.Bytes), max(mostSyncs, d.Syncs)
		rows = append(rows, []string{
			d.Method, humanize.IBytes(uint64(d.Size)), Count(d.Syncs), measured(d.Bytes / (1 << 20)), duration(d.Latency.P50), duration(d.Latency.P99),
		})
	}
	cores := runtime.NumCPU()
	speeds := table(rows)
	rows = [][]string{nil, {
		"Spoor's share of the limits", "broker CPU", "generator CPU", fmt.Sprintf("both, of %d cores", cores),
		"of the disk's fsyncs", "of its bytes", "generator's ceiling on a core",
	}}
	for _, r := range results {
		s, ceiling := r.Summaries[0], "-"
		if s.GeneratorCPU > 0 {
			ceiling = Count(1/s.GeneratorCPU.Seconds()) + "/s"
		}
		rows = append(rows, []string{
			r.Workload.Name, duration(s.BrokerCPU), duration(s.GeneratorCPU),
			percent(s.Rate * (s.BrokerCPU + s.GeneratorCPU).Seconds() / float64(cores)),
			percent(s.Log.Syncs / mostSyncs), percent(s.Log.Bytes / mostBytes), ceiling,
		})
	}
	return speeds + table(append(rows, nil))
}

// Rates has a row for each workload, and Spoor's lead over each other contender.
func Rates(results []compare.Step) string {
	header := row("Rates", results[0].Summaries, func(s compare.Summary) string { return s.Contender })
	for _, peer := range results[0].Summaries[1:] {
		header = append(header, "lead over "+peer.Contender)
	}
	rows := [][]string{header}
	for _, r := range results {
		add := func(name string, figure func(compare.Summary) string, lead func(spoor, peer compare.Summary) string) {
			cells := row(name, r.Summaries, figure)
			for _, peer := range r.Summaries[1:] {
				cells = append(cells, lead(r.Summaries[0], peer))
			}
			rows = append(rows, cells)
		}
		add(r.Workload.Name+", deliveries/s", func(s compare.Summary) string { return Count(s.Rate) },
			func(spoor, peer compare.Summary) string { return ratio(spoor.Rate, peer.Rate) })
		add("  broker CPU per delivery", func(s compare.Summary) string { return duration(s.BrokerCPU) },
			func(spoor, peer compare.Summary) string { return ratio(peer.BrokerCPU, spoor.BrokerCPU) })
		if r.Workload.Rate > 0 {
			add("  p99 to confirm", func(s compare.Summary) string { return duration(s.ToConfirmP99) },
				func(spoor, peer compare.Summary) string { return ratio(peer.ToConfirmP99, spoor.ToConfirmP99) })
			add("  p99 to delivery", func(s compare.Summary) string { return duration(s.ToDeliveryP99) },
				func(spoor, peer compare.Summary) string { return ratio(peer.ToDeliveryP99, spoor.ToDeliveryP99) })
		}
	}
	return table(append(rows, nil))
}

// Cluster shows the rates of the clusters, and their failover times.
func Cluster(r compare.ClusterResult) string {
	span := func(times []time.Duration) string {
		return duration(slices.Min(times)) + " to " + duration(slices.Max(times))
	}
	rows := [][]string{
		{"Failover", r.Summaries[0].Contender},
		{"leader killed, to the next confirm", span(r.Killed)},
		{"leader frozen, to the next confirm", span(r.Silenced)},
	}
	if r.PeerKilled > 0 {
		addColumn(rows, r.Summaries[len(r.Summaries)-1].Contender, duration(r.PeerKilled), "-")
	}
	return Summaries(r.Workload, r.Summaries) + table(append(rows, nil))
}

func describe(w bench.Workload) string {
	text := fmt.Sprintf("%s: %s-byte %s bodies, publishers %d, outstanding %d, queues %d, consumers %d, prefetch %d",
		w.Name, Count(w.Size), w.Body, w.Publishers, w.Outstanding, w.Queues, w.Consumers, w.Prefetch)
	if w.QueueType != "" {
		text += ", queue type " + w.QueueType
	}
	if w.Transactions {
		text += ", in transactions"
	}
	if w.FanOut {
		text += ", fanned out"
	}
	if w.Depth > 0 {
		text += ", at most " + Count(w.Depth) + " undelivered"
	}
	if w.Rate > 0 {
		text += ", paced to " + Count(w.Rate) + "/s"
	}
	return text
}
