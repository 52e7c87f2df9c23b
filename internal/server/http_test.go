package server

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// lines passes on each line that is logged.
type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func (l lines) await(t *testing.T, message string) (line string) {
	for line = range l {
		if strings.Contains(line, "msg="+message+" ") {
			return line
		}
	}
	t.Fatalf("the broker ended before it logged %q", message)
	return ""
}

func TestHealthDistinguishesRecoveryFromServing(t *testing.T) {
	logged, resume := make(lines, 100), make(chan struct{})
	config := Config{DataDir: filepath.Join(t.TempDir(), "data"), AMQP: "127.0.0.1:0", HTTP: "127.0.0.1:0", Logger: slog.New(slog.NewTextHandler(logged, nil))}
	// The broker cannot finish starting while its log cannot be written.
	config.Log.Intercept = func(string, string) error { <-resume; return nil }
	ctx, stop := context.WithCancel(t.Context())
	release := sync.OnceFunc(func() { close(resume) })
	var running sync.WaitGroup
	running.Go(func() {
		defer close(logged)
		assert.NoError(t, Run(ctx, config))
	})
	defer running.Wait()
	defer stop()
	defer release()

	_, address, _ := strings.Cut(strings.TrimSpace(logged.await(t, "starting")), " http=")
	get := func(path string) string {
		response, err := http.Get("http://" + address + path)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(string(body)))
	}
	assert.Equal(t, `200 {"status":"recovering"}`, get("/health/live"))
	assert.Equal(t, `503 {"status":"recovering"}`, get("/health/ready"))
	assert.Equal(t, `503 {"status":"recovering"}`, get("/metrics"))
	release()
	logged.await(t, "ready")
	assert.Equal(t, `200 {"status":"serving"}`, get("/health/live"))
	assert.Equal(t, `200 {"status":"serving"}`, get("/health/ready"))
	assert.Contains(t, get("/metrics"), "spoor_")
}
