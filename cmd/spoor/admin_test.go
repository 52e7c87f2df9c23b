package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhoRanSudoIsLogged(t *testing.T) {
	t.Setenv("SUDO_USER", "zoë")
	s := startBroker(t)
	s.run("publish", "--queue", "jobs", "--declare", "--message-id", "m", "x")
	s.run("show", "--message-id", "m")
	s.run("definitions", "export")
	s.run("vhost", "add", "shop")
	assert.Regexp(t, `^(.*"type":"read".*"operator":"zoë as .*\n){2}.*"type":"vhost-add".*\n$`, s.run("log", "--user", "zoë", "--type", "read,vhost-add", "--json"))
}
