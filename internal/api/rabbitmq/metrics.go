package rabbitmq

import (
	"net/http"
	"net/netip"
)

// Who may read the metrics without a login, which name every virtual host's queues.
const (
	metricsLocal = "local"
	metricsLogin = "login"
	metricsOpen  = "open"
)

// MetricsAccess lists the choices for [API.GuardMetrics], with the default first.
var MetricsAccess = []string{metricsLocal, metricsLogin, metricsOpen}

// GuardMetrics lets through a user with the monitoring tag, and whomever access spares the login.
func (a *API) GuardMetrics(access string, metrics http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		from, _ := netip.ParseAddrPort(r.RemoteAddr)
		spell := a.services.Cluster
		own := spell == nil || spell.Asked(r) == spell.Address()
		if own && (access == metricsOpen || access != metricsLogin && from.Addr().IsLoopback() && isLocal(r)) {
			metrics.ServeHTTP(w, r)
			return
		}
		a.answer(w, r, func(c *call) (any, error) {
			if err := c.logIn(); err != nil {
				return nil, err
			}
			if err := c.admit(monitoring); err != nil {
				return nil, err
			}
			if !own {
				return nil, errNotAsked
			}
			metrics.ServeHTTP(w, r)
			return written{}, nil
		})
	}
}
