package test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

const (
	s3Key, s3Secret = "test-key", "test-secret"
	s3Bucket        = "backups"
)

// startS3 runs SeaweedFS on loopback with one empty bucket, and points the commands' environment at it.
func startS3(t *testing.T) *minio.Client {
	weed := os.Getenv("SPOOR_TEST_WEED")
	if weed == "" {
		t.Skip("make test-s3 runs this")
	}
	dir := t.TempDir()
	identities := fmt.Sprintf(`{"identities":[{"name":"test","credentials":[{"accessKey":%q,"secretKey":%q}],"actions":["Admin"]}]}`, s3Key, s3Secret)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600))
	args := []string{
		"-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-master.volumeSizeLimitMB=16", "-volume.max=32", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0",
		"-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
	}
	var ports []net.Listener
	for _, part := range []string{"s3", "master", "volume", "filer"} {
		for _, flag := range []string{"port", "port.grpc"} {
			l, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			ports, args = append(ports, l), append(args, fmt.Sprintf("-%s.%s=%d", part, flag, l.Addr().(*net.TCPAddr).Port))
		}
	}
	for _, l := range ports {
		l.Close()
	}
	var log strings.Builder
	server := exec.CommandContext(t.Context(), weed, args...)
	server.Dir, server.Env, server.Stderr = dir, []string{"HOME=" + dir}, &log
	require.NoError(t, server.Start())
	t.Cleanup(func() {
		if _ = server.Wait(); t.Failed() {
			t.Log(log.String())
		}
	})

	address := ports[0].Addr().String()
	client, err := minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(s3Key, s3Secret, ""), MaxRetries: 1})
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
		defer cancel()
		_ = client.MakeBucket(ctx, s3Bucket, minio.MakeBucketOptions{}) // an earlier try may have made it
		_, err := client.PutObject(ctx, s3Bucket, "neighbour", strings.NewReader("x"), 1, minio.PutObjectOptions{})
		return err == nil
	}, 4*harness.Timeout, 500*time.Millisecond)
	t.Setenv("AWS_ENDPOINT_URL", "http://"+address)
	t.Setenv("AWS_ACCESS_KEY_ID", s3Key)
	t.Setenv("AWS_SECRET_ACCESS_KEY", s3Secret)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(dir, "none"))
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(dir, "none"))
	return client
}

func TestBackupToS3(t *testing.T) {
	client, place := startS3(t), "s3://"+s3Bucket+"/spoor"
	bucketBytes := func() (size int64) {
		for object := range client.ListObjectsIter(t.Context(), s3Bucket, minio.ListObjectsOptions{Recursive: true}) {
			require.NoError(t, object.Err)
			size += object.Size
		}
		return size
	}
	b := &broker{Broker: harness.Start(t), t: t, library: amqp091Library}
	ch := b.channel()
	ch.queue("jobs", nil)
	ch.send("", "jobs", noisy("secret", 1<<20))
	ch.send("", "jobs", noisy("big", 9<<20))
	require.Contains(t, b.Run("restore", "--from", place).Stderr, "contains no backup")
	b.MustRun("backup", "--to", place)
	ch.fill("jobs", "a")
	second := harness.DecodeLines[struct{ Uploaded int }](t, b.MustRun("backup", "--to", place, "--json"))
	require.Less(t, second[0].Uploaded, 10<<10)

	before := bucketBytes()
	ch.must(ch.take("jobs", "secret").Ack(false))
	ch.sync()
	b.MustRun("erase", "--message-id", "secret", "--execute")
	b.MustRun("backup", "--to", place)
	require.Less(t, bucketBytes(), before-1000<<10)
	b.MustRun("verify", "--backup", place)
	restoredFrom(t, "--from", place).channel().requireHolds("jobs", "big a")

	for _, next := range []func(){b.Stop, func() {}} {
		archived, err := filepath.Glob(filepath.Join(b.Dir, "log", "archive", "*"))
		require.NoError(t, err)
		rewrite(t, archived[0], flipMiddle)
		require.Contains(t, b.MustRun("verify", "--repair", "--from", place), "Nothing is lost")
		next()
	}

	require.Contains(t, b.Run("backup", "--to", "s3://absent/spoor").Stderr, "create the bucket first")
	for _, keys := range [][2]string{{s3Key, "wrong"}, {"", ""}} {
		t.Setenv("AWS_ACCESS_KEY_ID", keys[0])
		t.Setenv("AWS_SECRET_ACCESS_KEY", keys[1])
		require.Contains(t, b.Run("backup", "--to", place).Stderr, "check AWS_ACCESS_KEY_ID")
	}
}
