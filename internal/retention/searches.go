package retention

import (
	"slices"

	"github.com/spoormq/spoor/index/lookup"
	"github.com/spoormq/spoor/internal/record"
	"github.com/spoormq/spoor/wal"
)

// pastSearches finds the logged expressions that an erasure destroys. Nothing tells which
// of them quote the erased messages, so those are all in the virtual hosts that it reaches.
type pastSearches struct {
	// reached has those virtual hosts, or is nil for all. A search of all is in "".
	reached map[string]bool
	// vhosts has that of each Search, and targets that of each replay.
	vhosts, targets map[record.Number]string
	// inRecords counts, by virtual host, the expressions that format 1 put where they cannot be erased.
	inRecords map[string]uint64
}

func newPastSearches(vhost string) *pastSearches {
	p := &pastSearches{vhosts: map[record.Number]string{}, targets: map[record.Number]string{}, inRecords: map[string]uint64{}}
	if vhost != "" {
		p.reached = map[string]bool{vhost: true, "": true}
	}
	return p
}

func (p *pastSearches) visit(n record.Number, r record.Record) {
	switch r := r.(type) {
	case *record.Search:
		p.vhosts[n] = r.VHost
	case *record.ReplayStart:
		p.targets[n] = r.VHost
		if _, found := record.CutExpression(r.Selection); found {
			p.inRecords[r.VHost]++
		}
	case *record.Read:
		if record.IsExpression(r.Selection) {
			p.inRecords[r.VHost]++
		}
	}
}

// reachCopies adds the virtual host that a replay has sent copies to.
func (p *pastSearches) reachCopies(job record.Number) {
	if p.reached != nil {
		p.reached[p.targets[job]] = true
	}
}

func (p *pastSearches) reaches(vhost string) bool { return p.reached == nil || p.reached[vhost] }

// left counts the expressions that the erasure would destroy if it could.
func (p *pastSearches) left() (count uint64) {
	for vhost, n := range p.inRecords {
		if p.reaches(vhost) {
			count += n
		}
	}
	return count
}

// list returns, in order, those that have not been erased yet.
func (p *pastSearches) list(log *wal.Reader) (searches []record.Number, _ error) {
	for n, vhost := range p.vhosts {
		if p.reaches(vhost) {
			searches = append(searches, n)
		}
	}
	slices.Sort(searches)
	var err error
	searches = slices.DeleteFunc(searches, func(n record.Number) bool {
		var gone record.Reason
		if err == nil {
			_, gone, err = lookup.Expression(log, n)
		}
		return gone == record.Erased
	})
	return searches, err
}
