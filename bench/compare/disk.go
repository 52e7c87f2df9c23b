package compare

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"time"

	"github.com/spoormq/spoor/bench"
)

// DiskResult is a disk's speed for one writer that syncs after each append.
type DiskResult struct {
	Size    int           `json:"size"`
	Syncs   float64       `json:"syncs_per_second"`
	Bytes   float64       `json:"bytes_per_second"`
	Latency bench.Latency `json:"latency"`
}

// measureAppends appends size random bytes to a new file in dir and syncs it, again and again
// for the duration. It removes the file.
func measureAppends(ctx context.Context, dir string, size int, duration time.Duration) (_ DiskResult, err error) {
	file, err := os.CreateTemp(dir, "spoor-bench-")
	if err != nil {
		return DiskResult{}, err
	}
	defer func() { err = errors.Join(err, file.Close(), os.Remove(file.Name())) }()
	block := make([]byte, size)
	_, _ = rand.Read(block) // it never fails

	latency, syncs := bench.NewHistogram(), 0.0
	var elapsed time.Duration
	for syncs == 0 || elapsed < duration {
		began := time.Now()
		_, err := file.Write(block)
		if err = errors.Join(err, file.Sync(), ctx.Err()); err != nil {
			return DiskResult{}, err
		}
		took := time.Since(began)
		latency.Record(took)
		syncs, elapsed = syncs+1, elapsed+took
	}
	rate := syncs / elapsed.Seconds()
	return DiskResult{size, rate, rate * float64(size), latency.Latency()}, nil
}

// MeasureDisk runs measureAppends at three sizes, the smallest first, each for the given time or a second,
// whichever is less.
func MeasureDisk(ctx context.Context, dir string, each time.Duration) (speeds []DiskResult, _ error) {
	for _, size := range []int{1 << 10, 256 << 10, 4 << 20} {
		r, err := measureAppends(ctx, dir, size, min(each, time.Second))
		if err != nil {
			return nil, err
		}
		speeds = append(speeds, r)
	}
	return speeds, nil
}
