package httpport_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRouterMatchesPathsAsRabbitMQDoes(t *testing.T) {
	a, _ := newAPI(t)
	for _, c := range []struct {
		method, path string
		want         int
	}{
		{http.MethodPut, "queues/%2F/a%2F%2Fb", http.StatusCreated},
		{http.MethodGet, "queues/%2F/a%2F%2Fb", http.StatusOK},
		{http.MethodGet, "queues/%2F/a%2F%2Fb/", http.StatusOK},
		{http.MethodHead, "queues/%2F", http.StatusOK},
		{http.MethodPut, "queues/%2F/%2E%2E", http.StatusCreated},
		{http.MethodGet, "queues/detailed", http.StatusOK},
		{http.MethodGet, "queues//a", http.StatusNotFound},
		{http.MethodGet, "queues/%2F/a%0Ab", http.StatusBadRequest},
		{http.MethodGet, "nothing", http.StatusNotFound},
		{http.MethodDelete, "overview", http.StatusMethodNotAllowed},
	} {
		assert.Equal(t, c.want, asGuest(a, loopback, c.method, c.path, ""), "%s %s", c.method, c.path)
	}
}
