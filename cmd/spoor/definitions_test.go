package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestANewDirectoryGetsOnlyTheUsersOfAnImport(t *testing.T) {
	t.Parallel()
	const users = `{"users":[{"name":"ann","tags":"administrator"}]}`
	fresh := func() *shell { return &shell{t: t, dir: filepath.Join(t.TempDir(), "new")} }

	s := fresh()
	assert.NotContains(t, s.feed(users, "definitions", "import", "-"), "guest")
	s.run("vhost", "add", "later")
	assert.JSONEq(t, `{"name":"ann","tags":["administrator"],"grants":{}}`, s.run("user", "list", "--json"))
	assert.NotContains(t, s.run("log"), "guest")

	s = fresh()
	s.feed(`{"vhosts":[{"name":"shop"}]}`, "definitions", "import", "-")
	assert.Contains(t, s.run("user", "list"), "guest", "somebody must be able to log in")
	assert.Contains(t, s.feed(users, "definitions", "import", "-"), "spoor user delete guest")
	s.feed("better", "user", "password", "guest", "--password-stdin")
	assert.NotContains(t, s.feed(users, "definitions", "import", "-"), "guest")
}
