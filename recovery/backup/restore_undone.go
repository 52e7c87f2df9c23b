package backup

import (
	"maps"
	"slices"

	"github.com/spoormq/spoor/internal/record"
)

// checkUsers ends each note about changes to users and permissions that a restored or salvaged log lacks.
const checkUsers = "a deleted user, an old password or a revoked permission may work again, so check spoor user list before you start the broker"

// undone collects the access changes and legal holds that a restore to an earlier point undoes.
type undone struct {
	accessChanges int
	holds         map[record.Number]string
}

func (u *undone) add(n record.Number, r record.Record) {
	switch r := r.(type) {
	case *record.UserSet, *record.UserDelete, *record.Grant, *record.Revoke:
		u.accessChanges++
	case *record.Hold:
		u.holds[n] = r.Name
	case *record.HoldRelease:
		delete(u.holds, r.Of)
	}
}

func (u *undone) addNotes(s *Reconciled) {
	if u.accessChanges > 0 {
		s.notef("the later changes to users and permissions are undone (%d): %s", u.accessChanges, checkUsers)
	}
	for _, n := range slices.Sorted(maps.Keys(u.holds)) {
		s.notef("the legal hold %q was placed later, and is not in force; place it again before you start the broker", u.holds[n])
	}
}
