package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAGrantGivesOnlyThePatternsThatItNames(t *testing.T) {
	t.Parallel()
	s := startBroker(t)
	s.feed("secret", "user", "add", "auditor", "--password-stdin")
	for flags, want := range map[string]string{
		"":                 `{"configure":".*","write":".*","read":".*"}`,
		"--write ^out":     `{"configure":"","write":"^out","read":""}`,
		"--configure=":     `{"configure":"","write":"","read":""}`,
		"--read ^reports$": `{"configure":"","write":"","read":"^reports$"}`,
	} {
		assert.Contains(t, s.run(strings.Fields("user grant auditor --json "+flags)...), `"rights":`+want)
		assert.Contains(t, s.run("user", "list", "--json"), `{"name":"auditor","tags":[],"grants":{"/":`+want)
	}
	assert.Equal(t, "Granted auditor in vhost /: configure '' (nothing), write '' (nothing), read '^reports$'.\n",
		s.run("user", "grant", "auditor", "--read", "^reports$"))
	s.fails(statusFailed, "403", "publish", "--url", strings.Replace(s.url, "//", "//auditor:secret@", 1), "--queue", "jobs", "--declare", "x")
}

func TestAnEmptyVirtualHostIsNotTheWholeBroker(t *testing.T) {
	t.Parallel()
	s := &shell{t: t, dir: t.TempDir()}
	s.fails(statusUsage, "--vhost is empty", "definitions", "export", "--vhost=")
	s.fails(statusUsage, "--vhost is empty", "definitions", "import", "-", "--vhost=")
}
