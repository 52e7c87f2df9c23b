package wal

import "time"

const (
	// trialTime is the length of the shortest run of commits with or without gathering.
	trialTime = 60 * time.Millisecond
	// The better way's runs double up to these many times. Gathering is the one that can hurt, so it is tried more rarely.
	maxScore, minScore = 4, -6
	// minGain is how much gathering must raise the rate by.
	minGain = 1.05
	// A run with gathering fails once its waits have run out maxTimeouts times, besides once in timeoutShare commits.
	maxTimeouts  = 4
	timeoutShare = 4
)

// gatherTrial finds out whether gathering pays, which depends on the disk, the free cores and how soon the clients return. It
// alternates between runs of commits without it and with it, and lengthens those in which more waiters are served a second.
type gatherTrial struct {
	on bool
	// score goes up for each pair of runs that gathering wins, and down for each that it loses.
	score int
	// rateWithout is that of the last run without gathering.
	rateWithout float64
	lastCommit  time.Time
	run         trialRun
}

type trialRun struct {
	commits, waiters, timeouts int
	elapsed                    time.Duration
}

// committed notes the commit of a block.
func (t *gatherTrial) committed(b inFlightBlock, now time.Time) {
	since := now.Sub(t.lastCommit)
	if t.lastCommit = now; b.waiters == 0 {
		return
	}
	r := &t.run
	// A longer time than this includes a pause in the load.
	r.elapsed += min(since, now.Sub(b.sealedAt)+2*maxGather)
	r.commits, r.waiters = r.commits+1, r.waiters+b.waiters

	failed := t.on && r.timeouts >= maxTimeouts+r.commits/timeoutShare
	if !failed && r.elapsed < t.runTime() {
		return
	}
	switch rate := float64(r.waiters) / r.elapsed.Seconds(); {
	case !t.on:
		t.rateWithout = rate
	case !failed && rate > minGain*t.rateWithout:
		t.score = min(t.score+1, maxScore)
	default:
		t.score = max(t.score-1, minScore)
	}
	t.on, t.run = !t.on, trialRun{}
}

// runTime returns how long the current run lasts.
func (t *gatherTrial) runTime() time.Duration {
	if t.on {
		return trialTime << max(t.score, 0)
	}
	return trialTime << max(-t.score, 0)
}
