package httpport

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnotherMachineCannotPassForLocalByItsHostHeader(t *testing.T) {
	a := &Server{open: t.Context(), origins: http.NewCrossOriginProtection()}
	metrics := a.GuardMetrics(metricsLocal, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for from, want := range map[string]int{"127.0.0.1:9": 200, "[::1]:9": 200, "192.0.2.1:9": 401, "": 401} {
		request, answer := httptest.NewRequest(http.MethodGet, "http://localhost/metrics", nil), httptest.NewRecorder()
		request.RemoteAddr = from
		metrics(answer, request)
		assert.Equal(t, want, answer.Code, from)
	}
}
