package httpport

import "net/http"

const MaxExpensive = maxExpensive

// AddExpensive changes a user's count of expensive requests on a Server, and returns the new count.
func AddExpensive(server http.Handler, user string, n int) int {
	return server.(*Server).expensive.add(user, n)
}
