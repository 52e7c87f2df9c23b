package cluster

import (
	"context"
	"io"
	"net/http"
	"strconv"

	"github.com/spoormq/spoor/replay/republish"
)

const pathLogin = "/logins/"

func (c *Cluster) handleLogin(w http.ResponseWriter, r *http.Request) {
	job, err := strconv.ParseUint(r.PathValue("job"), 10, 64)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	http.ServeFile(w, r, republish.LoginPath(c.dataDir, job))
}

// FetchLogin is like FetchSnapshot, for the credentials of a replay to another broker, which are not in the log.
func (c *Cluster) FetchLogin(ctx context.Context, job uint64, take func(io.Reader) error) error {
	return c.fetchFromAny(ctx, pathLogin+strconv.FormatUint(job, 10), take)
}
