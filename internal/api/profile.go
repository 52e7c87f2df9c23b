package api

import (
	"net/http"
	"net/http/pprof"
	"strings"
)

const profilePath = "/debug/pprof/"

// withProfiles adds Go's profiles to the admin socket's handler. They describe this process, so a follower does not forward them.
// They show memory and stacks, so no HTTP port has them.
func withProfiles(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch name, found := strings.CutPrefix(r.URL.Path, profilePath); {
		case !found:
			next.ServeHTTP(w, r)
		case name == "profile":
			pprof.Profile(w, r)
		case name == "trace":
			pprof.Trace(w, r)
		default:
			pprof.Index(w, r)
		}
	})
}
