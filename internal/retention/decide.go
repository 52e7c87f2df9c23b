package retention

import (
	"time"

	"github.com/spoormq/spoor/internal/record"
)

// ageMargin is how long a lower age must leave existing history alone, to take effect unconfirmed.
// It is no less than the default age, which so never replaces a higher one unconfirmed.
const ageMargin = DefaultMaxAge

// decide returns the limits that are in force, given the configured ones and the latest record of any, which may be nil.
//
// A limit waits if it is lower than the recorded one and would soon remove what exists. Where the
// record is missing or was made under other conditions, the history itself is the evidence: a limit
// waits if there is more history than a broker with that limit would have left.
func decide(configured record.Limits, recorded *record.Retention, h history) record.Limits {
	l := configured
	if recorded != nil {
		keepHigher(&l, configured, recorded.InForce, h)
	}
	restored := recorded == nil || recorded.Timeline != h.timeline
	if restored {
		if h.tooOld(h.recordAge, l.MaxAge) {
			l.MaxAge = 0
		}
		if h.tooOld(h.payloadAge, l.PayloadMaxAge) {
			l.PayloadMaxAge = 0
		}
		// Whole files count towards that size, so it is kept only roughly.
		if h.payloadSize/2 > l.PayloadMaxSize {
			l.PayloadMaxSize = 0
		}
	}
	if (restored || muchSmaller(h.disk.Total, recorded.DiskSize)) && h.tooLarge(l) {
		// Only the disk is a limit then. Should even that remove something, publishers are blocked
		// instead, but only if a size is set: by default, history never holds them up.
		l.MaxSize = h.disk.Total
		l.Strict = configured.MaxSize > 0 && h.disk.used > h.disk.limitFor(l.MaxSize)/100*trimAt
	}
	if l.Strict {
		l.PayloadMaxSize = 0
	}
	if orForever(l.PayloadMaxAge) > orForever(l.MaxAge) {
		l.PayloadMaxAge = l.MaxAge
	}
	return l
}

// keepHigher puts back into l each limit from before that the configured one may not replace unconfirmed.
func keepHigher(l *record.Limits, configured, before record.Limits, h history) {
	if configured.MaxAge < orForever(before.MaxAge) && configured.MaxAge <= h.recordAge+ageMargin {
		l.MaxAge = before.MaxAge
	}
	if configured.PayloadMaxAge < orForever(before.PayloadMaxAge) && configured.PayloadMaxAge <= h.payloadAge+ageMargin {
		l.PayloadMaxAge = before.PayloadMaxAge
	}
	if configured.Strict {
		return // no size removes anything
	}
	l.Strict = l.Strict || before.Strict
	// A size that is no longer set at all may have been lost by mistake, so it waits however much room there is.
	if limit := h.disk.limitFor(configured.MaxSize); limit < h.disk.limitFor(before.MaxSize) &&
		(configured.MaxSize == 0 || h.disk.used > limit/2 || wrongUnit(limit, before.MaxSize)) {
		l.MaxSize = before.MaxSize
	}
	if limit := configured.PayloadMaxSize; (before.PayloadMaxSize == 0 || limit < before.PayloadMaxSize) && limit > 0 &&
		(h.payloadSize > limit/2 || wrongUnit(limit, before.PayloadMaxSize)) {
		l.PayloadMaxSize = before.PayloadMaxSize
	}
}

// wrongUnit reports whether a size has fallen as far as it does when MiB is written for GiB.
func wrongUnit(size, before int64) bool { return size <= before/100 }

// tooOld allows for retention's lateness, and for the restart of a broker that was at work.
func (h history) tooOld(oldest, limit time.Duration) bool {
	if h.shortened {
		oldest -= time.Minute
	}
	return oldest-limit > limit/10
}

// tooLarge allows for a backlog, which can take a directory with a MaxSize up to where publishers are blocked.
func (h history) tooLarge(l record.Limits) bool {
	limit := h.disk.limitFor(l.MaxSize)
	if limit != l.MaxSize {
		limit = limit / 100 * (trimAt + 5)
	}
	return !l.Strict && h.disk.used > limit
}

// muchSmaller compares the sizes of disks, which on a shared pool change a little all the time.
func muchSmaller(size, than int64) bool { return size < than/10*9 }
