package broker

import (
	"slices"

	"github.com/spoormq/spoor/internal/record"
)

// Upgrade moves the log to the newest format, if it has an older one. From then
// on an older version cannot read it. Migrations belong in this same step, so
// that a crash leaves all of them or none.
func (b *Broker) Upgrade() {
	// The migration changes policies that other tasks may be reading.
	b.await(func() bool { return !b.awaitsUpgrade() || b.policyChanges+b.tasks.offloaded == 0 })
	from := b.state.Format()
	if from < record.NewestFormat {
		b.emit(&record.Format{Version: record.NewestFormat, Replaces: b.state.FormatRecord()})
	}
	if from < record.Format2 {
		b.migratePolicies()
		b.migratePowers()
	}
}

// migratePowers gives the history permissions that are new in format 2 to each administrator who has all the earlier ones
// in a virtual host. Nobody gains by that what they could not have granted themselves.
func (b *Broker) migratePowers() {
	for _, u := range inOrder(b.users) {
		for _, g := range inOrder(u.grants) {
			if r := *g.given; r.Powers == record.Format1Powers && slices.Contains(u.tags, "administrator") {
				r.Powers, r.By = record.AllPowers, record.Actor{}
				b.logGrant(&r, g.patterns)
			}
		}
	}
}

// awaitsUpgrade reports whether records must still be readable as format 1. A read-only broker logs nothing, and the
// broker that later carries out its import upgrades first.
func (b *Broker) awaitsUpgrade() bool { return b.log != nil && b.state.Format() < record.Format2 }
