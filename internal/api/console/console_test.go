package console

import (
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func request(method, target string) *httptest.ResponseRecorder {
	routes, answer := http.NewServeMux(), httptest.NewRecorder()
	Mount(routes)
	routes.ServeHTTP(answer, httptest.NewRequest(method, target, nil))
	return answer
}

func TestAllThatThePageLoadsIsServedUnderThePolicy(t *testing.T) {
	reference := regexp.MustCompile(`(?m)(?:^import .* from |<link .*href=|<script .*src=)"([^"]+)"`)
	types := map[string]string{"": "text/html", ".js": "javascript", ".css": "text/css", ".svg": "image/svg+xml"}
	seen := map[string]bool{}
	var load func(string)
	load = func(target string) {
		if seen[target] {
			return
		}
		seen[target] = true
		answer := request(http.MethodGet, target)
		require.Equal(t, http.StatusOK, answer.Code, target)
		require.Contains(t, answer.Header().Get("Content-Type"), types[path.Ext(target)], target)
		require.Contains(t, answer.Header().Get("Content-Security-Policy"), "default-src 'none'", target)
		for _, found := range reference.FindAllStringSubmatch(answer.Body.String(), -1) {
			load(path.Join(path.Dir(target), found[1]))
		}
	}
	load("/")
	require.Contains(t, seen, "/js/pages/replay.js")
}

func TestNothingElseIsServed(t *testing.T) {
	for _, target := range []string{"/js/", "/static/index.html", "/console.go", "/queues"} {
		require.Equal(t, http.StatusNotFound, request(http.MethodGet, target).Code, target)
	}
	require.Equal(t, http.StatusMethodNotAllowed, request(http.MethodPost, "/").Code)
}
