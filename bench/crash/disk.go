package crash

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// imageSize is sparse: an image takes only what is written to it.
const imageSize = 8 << 30

// A disk is a filesystem in an image file, whose power can be cut.
type disk struct {
	filesystem  string
	image, root string
}

func diskIn(dir, filesystem string) *disk {
	return &disk{filesystem: filesystem, image: filepath.Join(dir, "image"), root: filepath.Join(dir, "mount")}
}

// create formats and mounts the image. The caller must unmount it, also after an error.
func (d *disk) create() error {
	if err := canCutPower(); err != nil {
		return err
	}
	if err := errors.Join(os.WriteFile(d.image, nil, 0o600), os.Truncate(d.image, imageSize)); err != nil {
		return err
	}
	if err := runTool("mkfs."+d.filesystem, "-q", d.image); err != nil {
		return err
	}
	if err := d.mount(); err != nil {
		return err
	}
	return d.verifyCut()
}

// mount attaches a free loop device, which unmount releases.
func (d *disk) mount() error {
	if err := os.Mkdir(d.root, 0o700); err != nil {
		return err
	}
	return runTool("mount", "-t", d.filesystem, "-o", "loop", d.image, d.root)
}

// remount brings the power back.
func (d *disk) remount() error {
	if err := d.unmount(); err != nil {
		return err
	}
	return d.mount()
}

// verifyCut checks that a cut on this machine keeps synced data and loses unsynced data. Otherwise every
// broker would pass.
func (d *disk) verifyCut() error {
	const synced, unsynced = "synced", ", and not synced"
	path := filepath.Join(d.root, "proof")
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	write := func(text string) error { _, err := f.WriteString(text); return err }
	if err := errors.Join(write(synced), d.sync(), write(unsynced), f.Close()); err != nil {
		return err
	}
	if err := d.cut(); err != nil {
		return err
	}
	if err := d.remount(); err != nil {
		return err
	}
	left, err := os.ReadFile(path)
	if kept := string(left); err == nil && (!strings.HasPrefix(kept, synced) || kept == synced+unsynced) {
		return fmt.Errorf("a trial cut on %s left %q of a file, so this kernel's cuts would prove nothing", d.filesystem, kept)
	}
	return err
}

func runTool(name string, args ...string) error {
	output, err := exec.Command(name, args...).CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("%w; power cuts need mount, and e2fsprogs or xfsprogs", err)
	} else if err != nil {
		return fmt.Errorf("%s: %w: %s", name, err, bytes.TrimSpace(output))
	}
	return nil
}
