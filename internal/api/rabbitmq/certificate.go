package rabbitmq

import (
	"crypto/x509"
	"strconv"
	"strings"
	"time"

	"github.com/spoormq/spoor/internal/api/httpport"
	"github.com/spoormq/spoor/internal/text/age"
)

// Certificates are those that a port uses, with the files that they came from.
type Certificates struct {
	File, CAFile string
	// Chain is what the port presents, and CAs are what it verifies its peers with.
	Chain, CAs []*x509.Certificate
}

var expiryUnits = map[string]time.Duration{"days": age.Day, "weeks": 7 * age.Day, "months": age.Year / 12, "years": age.Year}

// checkCertificates fails if the certificate of any port or CA is not valid for the whole requested period.
func checkCertificates(req *request) (any, error) {
	within, err := strconv.ParseUint(req.Params["within"], 10, 32)
	unit := expiryUnits[strings.ToLower(req.Params["unit"])]
	if err != nil || unit == 0 {
		return nil, httpport.BadRequest("give a whole number, and then days, weeks, months or years")
	}
	// A Duration would overflow at 292 years.
	now := time.Now()
	until := time.Unix(now.Unix()+int64(within)*int64(unit/time.Second), 0)
	var expired []object
	for _, l := range req.Listeners {
		if l.Certificates == nil {
			continue
		}
		used := l.Certificates()
		own, cas := invalidBetween(used.Chain, now, until), invalidBetween(used.CAs, now, until)
		if len(own)+len(cas) > 0 {
			host, port := splitAddress(l.Address)
			expired = append(expired, object{
				"node": req.nodeName, "protocol": l.Protocol, "interface": host, "port": port,
				"certfile": used.File, "certfile_expires_on": own, "cacertfile": used.CAFile, "cacertfile_expires_on": cas,
			})
		}
	}
	if expired != nil {
		return nil, failedCheck("Certificates expiring", object{"expired": expired})
	}
	return checkPassed, nil
}

// invalidBetween returns a time, in UTC, for each certificate that does not cover the period.
func invalidBetween(certificates []*x509.Certificate, from, until time.Time) []string {
	times := []string{}
	for _, c := range certificates {
		if c.NotBefore.After(from) {
			times = append(times, "not valid before "+c.NotBefore.UTC().Format(time.DateTime))
		} else if c.NotAfter.Before(until) {
			times = append(times, c.NotAfter.UTC().Format(time.DateTime))
		}
	}
	return times
}
