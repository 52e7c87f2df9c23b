package sim

import (
	"context"
	"errors"

	"github.com/spoormq/spoor/internal/retention"
	"github.com/spoormq/spoor/wal/logdir"
)

const selfRepairs = "files repaired from another node"

// others is retention's Peers. A node may crash, or replace its files, while another reads them.
func (p *peer) others() (sources []retention.Source) {
	for _, other := range p.clusterSim.peersWhere(func(o *peer) bool { return o != p }) {
		sources = append(sources, retention.Source{Name: other.name, Open: func(context.Context) (logdir.Copy, error) {
			if other.log == nil || p.clusterSim.severed[[2]*peer{other, p}] {
				return logdir.Copy{}, errors.New("it does not answer")
			}
			return other.log.Reader().Copy()
		}})
	}
	return sources
}

// beginSelfRepair makes a node scrub its log and repair it from the others, as it does in the background.
func (p *peer) beginSelfRepair() {
	if p.manager == nil {
		p.manager = p.newManager(0)
	}
	k, n, ctx := p.manager, p.node, p.working
	p.begin("a repair", func() error {
		if err := k.Scrub(ctx, func(_, _ uint64) {}); err != nil {
			return err
		}
		p.report.totals[selfRepairs] += len(k.Repair(ctx).Files)
		return n.ReconcileDamage(ctx)
	})
}

// repairEachOther requires that, with no operator, a payload stays damaged only if no node has a good copy.
func (s *clusterSim) repairEachOther() {
	for _, p := range s.peers {
		p.beginSelfRepair()
		s.awaitHealthy()
		for _, n := range p.node.Log().Damaged().ToArray() {
			for _, other := range s.peers {
				if other.node.Log().CheckPayload(n) == nil {
					violate(6, "%s has not repaired the payload of record %d, which %s has", p.name, n, other.name)
				}
			}
		}
	}
}
