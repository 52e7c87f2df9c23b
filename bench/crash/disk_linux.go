package crash

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// shutDown is EXT4_IOC_SHUTDOWN and XFS_IOC_GOINGDOWN, as x86, Arm and RISC-V number
	// it. With noLogFlush, neither data nor the journal is written any more.
	shutDown   = 0x8004587d
	noLogFlush = 2

	// A killed broker's children may take a moment to let go of its files.
	unmountLimit = 30 * time.Second
	unmountPause = 20 * time.Millisecond
)

func canCutPower() error {
	if os.Geteuid() != 0 {
		return errors.New("mounting an image needs root; run this with sudo")
	}
	return nil
}

// cut shuts the filesystem down. All that it had not handed to its device is lost.
func (d *disk) cut() error {
	return d.onRoot("cutting the power", func(fd int) error { return unix.IoctlSetPointerInt(fd, shutDown, noLogFlush) })
}

func (d *disk) sync() error { return d.onRoot("syncing", unix.Syncfs) }

// hasRoom reports whether the image has enough space for another load.
func (d *disk) hasRoom() (bool, error) {
	var usage unix.Statfs_t
	err := d.onRoot("measuring", func(fd int) error { return unix.Fstatfs(fd, &usage) })
	return usage.Bfree > usage.Blocks/4*3, err
}

// onRoot calls f with the root of the image's filesystem, and never with a directory of another
// filesystem. If nothing were mounted there, a cut would shut down the machine's own disk.
func (d *disk) onRoot(doing string, f func(fd int) error) error {
	fd, err := unix.Open(d.root, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		if err = d.checkMounted(fd); err == nil {
			err = f(fd)
		}
	}
	if err != nil {
		return fmt.Errorf("%s at %s: %w", doing, d.root, err)
	}
	return nil
}

var errNotMounted = errors.New("the image is not mounted there")

// checkMounted succeeds only for a file on a loop device that is backed by the image.
func (d *disk) checkMounted(fd int) error {
	var file unix.Stat_t
	if err := unix.Fstat(fd, &file); err != nil {
		return err
	}
	if !d.backs(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(file.Dev), unix.Minor(file.Dev))) {
		return errNotMounted
	}
	return nil
}

// backs reports whether a device, named by its directory in /sys, is a loop over the image.
func (d *disk) backs(device string) bool {
	path, err := os.ReadFile(device + "/loop/backing_file")
	if err != nil {
		return false
	}
	backing, backingErr := os.Stat(strings.TrimSuffix(string(path), "\n"))
	image, imageErr := os.Stat(d.image)
	return backingErr == nil && imageErr == nil && os.SameFile(backing, image)
}

// unmount returns once the kernel has let go of the image. Until then a new mount would
// get the same filesystem, still shut down. It succeeds also if nothing is mounted.
func (d *disk) unmount() error {
	for began := time.Now(); ; time.Sleep(unmountPause) {
		// Removing the mount point shows whether the unmount worked. It also detaches the mount in
		// namespaces that have copied it meanwhile, such as a new container's.
		_ = unix.Unmount(d.root, unix.UMOUNT_NOFOLLOW)
		err := unix.Rmdir(d.root)
		if err == nil || errors.Is(err, unix.ENOENT) {
			loops, _ := filepath.Glob("/sys/block/loop*")
			if !slices.ContainsFunc(loops, d.backs) {
				return nil
			}
			err = unix.EBUSY
		}
		if !errors.Is(err, unix.EBUSY) || time.Since(began) > unmountLimit {
			return fmt.Errorf("unmounting %s: %w", d.root, err)
		}
	}
}
