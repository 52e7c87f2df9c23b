package httpport

import (
	"net/http"
	"net/netip"
)

// These say who may read the metrics without a login. The metrics name the queues of every virtual host.
const (
	metricsLocal = "local"
	metricsLogin = "login"
	metricsOpen  = "open"
)

// MetricsAccess lists the choices for [Server.GuardMetrics], with the default first.
var MetricsAccess = []string{metricsLocal, metricsLogin, metricsOpen}

// GuardMetrics serves the metrics to users with the monitoring tag, and without a login where access allows that.
func (s *Server) GuardMetrics(access string, metrics http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		from, _ := netip.ParseAddrPort(r.RemoteAddr)
		forwarded := s.isForwarded(r)
		if !forwarded && (access == metricsOpen || access != metricsLogin && from.Addr().IsLoopback() && isLocal(r)) {
			metrics.ServeHTTP(w, r)
			return
		}
		s.serve(w, r, func(req *Request) (any, error) {
			if err := s.authorize(req, Monitoring); err != nil {
				return nil, err
			}
			if forwarded {
				return nil, errForwarded
			}
			metrics.ServeHTTP(w, r)
			return Written{}, nil
		})
	}
}
