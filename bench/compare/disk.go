package compare

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/spoormq/spoor/bench"
)

// DiskResult is a disk's speed for one writer that makes each write durable before the next.
type DiskResult struct {
	Method  string        `json:"method"`
	Size    int           `json:"size"`
	Syncs   float64       `json:"syncs_per_second"`
	Bytes   float64       `json:"bytes_per_second"`
	Latency bench.Latency `json:"latency"`
}

// A writeMethod is a way to write durably. Without flags, each write is followed by an fsync.
type writeMethod struct {
	name  string
	flags int
	// overwrite goes round a file that was written and synced before, which is not timed.
	overwrite bool
}

var appendAndSync = writeMethod{name: "append, fsync"}

// overwrittenBlocks is the size of a file that is overwritten, up to overwrittenBytes.
const (
	overwrittenBlocks = 1024
	overwrittenBytes  = 64 << 20
)

// MeasureDisk measures each way to write at three sizes, the smallest first, each for the given time or half a second,
// whichever is less. It leaves out a way that the file system refuses.
func MeasureDisk(ctx context.Context, dir string, each time.Duration) (speeds []DiskResult, _ error) {
	for _, size := range []int{4 << 10, 256 << 10, 4 << 20} {
		for _, method := range writeMethods {
			r, err := method.measure(ctx, dir, size, min(each, time.Second/2))
			if method.flags != 0 && errors.Is(err, syscall.EINVAL) {
				continue
			} else if err != nil {
				return nil, err
			}
			speeds = append(speeds, r)
		}
	}
	return speeds, nil
}

// measure writes size random bytes to a new file in dir, again and again for the duration. It removes the file.
func (m writeMethod) measure(ctx context.Context, dir string, size int, duration time.Duration) (_ DiskResult, err error) {
	block, free, err := alignedBlock(size)
	if err != nil {
		return DiskResult{}, err
	}
	defer func() { err = errors.Join(err, free()) }()
	_, _ = rand.Read(block) // it never fails

	created, err := os.CreateTemp(dir, "spoor-bench-")
	if err != nil {
		return DiskResult{}, err
	}
	defer func() { err = errors.Join(err, created.Close(), os.Remove(created.Name())) }()
	file, err := os.OpenFile(created.Name(), os.O_WRONLY|m.flags, 0)
	if err != nil {
		return DiskResult{}, err
	}
	defer file.Close()
	blocks := min(overwrittenBlocks, overwrittenBytes/size)
	if m.overwrite {
		if err := fillFile(created, block, blocks); err != nil {
			return DiskResult{}, err
		}
	}

	latency, writes := bench.NewHistogram(), 0
	var elapsed time.Duration
	for ; writes == 0 || elapsed < duration; writes++ {
		at, began := writes, time.Now()
		if m.overwrite {
			at %= blocks
		}
		_, err := file.WriteAt(block, int64(at)*int64(size))
		if err == nil && m.flags == 0 {
			err = file.Sync()
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return DiskResult{}, err
		}
		took := time.Since(began)
		latency.Record(took)
		elapsed += took
	}
	rate := float64(writes) / elapsed.Seconds()
	return DiskResult{m.name, size, rate, rate * float64(size), latency.Latency()}, nil
}

func fillFile(file *os.File, block []byte, blocks int) error {
	for range blocks {
		if _, err := file.Write(block); err != nil {
			return err
		}
	}
	return file.Sync()
}
