package replay

import (
	"cmp"
	"context"
	"slices"

	"github.com/spoormq/spoor/index"
	"github.com/spoormq/spoor/internal/record"
)

// Access is a broker's virtual hosts and users, sorted by name.
type Access struct {
	VHosts []string `json:"vhosts"`
	Users  []User   `json:"users"`
}

// User is a user of the broker. No query returns a password hash.
type User struct {
	Name string   `json:"name"`
	Tags []string `json:"tags"`
	// Grants are the user's permissions, by virtual host.
	Grants map[string]Rights `json:"grants"`
	// Powers are the user's permissions over history, by virtual host: history, payloads, replay, erase, edit and discard.
	Powers map[string][]string `json:"powers,omitempty"`
}

// Access returns the virtual hosts and users at the last record.
func (h *History) Access(ctx context.Context) (access *Access, err error) {
	err = h.withState(ctx, When{}, func(state *index.State) error {
		access = accessIn(state)
		return nil
	})
	return access, err
}

func accessIn(state *index.State) *Access {
	access := &Access{VHosts: []string{}, Users: []User{}}
	// A grant may be older than its user's record, which a new password replaces.
	grants := map[string][]*record.Grant{}
	for _, d := range state.Definitions() {
		switch r := d.Record.(type) {
		case *record.VHostAdd:
			access.VHosts = append(access.VHosts, r.Name)
		case *record.UserSet:
			access.Users = append(access.Users, User{Name: r.Name, Tags: append([]string{}, r.Tags...), Grants: map[string]Rights{}})
		case *record.Grant:
			grants[r.User] = append(grants[r.User], r)
		}
	}
	for i := range access.Users {
		for _, r := range grants[access.Users[i].Name] {
			access.Users[i].add(r)
		}
	}
	slices.Sort(access.VHosts)
	slices.SortFunc(access.Users, func(a, b User) int { return cmp.Compare(a.Name, b.Name) })
	return access
}

func (u *User) add(r *record.Grant) {
	if u.Grants[r.VHost] = (Rights{r.Configure, r.Write, r.Read}); r.Powers == 0 {
		return
	}
	if u.Powers == nil {
		u.Powers = map[string][]string{}
	}
	u.Powers[r.VHost] = r.Powers.Names()
}
