package socket

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/spoormq/spoor/internal/datadir"
)

// Some file systems, such as SMB, do not support sockets. The socket then goes into a private fallback directory,
// whose path is stored in a file in the data directory.

// listenFallback prefers the service's systemd runtime directory, since commands may not see the service's private
// /tmp.
func listenFallback(dataDir string) (l *net.UnixListener, dir string, err error) {
	prefix, _, err := fallbackDirPrefix(dataDir)
	if err != nil {
		return nil, "", err
	}
	runtimeDir, _, _ := strings.Cut(os.Getenv("RUNTIME_DIRECTORY"), ":")
	parent, err := filepath.Abs(cmp.Or(runtimeDir, os.TempDir()))
	if err == nil {
		dir, err = os.MkdirTemp(parent, prefix)
	}
	if err != nil {
		return nil, "", err
	}
	if l, err = listenIn(dir); err != nil {
		return nil, "", errors.Join(err, os.RemoveAll(dir))
	}
	if err := os.WriteFile(filepath.Join(dataDir, datadir.SocketPathName), []byte(dir), 0o600); err != nil {
		return nil, "", errors.Join(err, l.Close(), os.RemoveAll(dir))
	}
	return l, dir, nil
}

// fallbackDirPrefix ties a socket's directory to one data directory, so that commands on a copy do not reach the original's broker.
func fallbackDirPrefix(dataDir string) (prefix string, owner uint32, _ error) {
	var stat unix.Stat_t
	if err := unix.Stat(dataDir, &stat); err != nil {
		return "", 0, &fs.PathError{Op: "stat", Path: dataDir, Err: err}
	}
	return fmt.Sprintf("spoor-%x-%x-", stat.Dev, stat.Ino), stat.Uid, nil
}

// fallbackDir returns the directory that listenFallback created. After a crash, anyone could create another with that
// name, to receive passwords. So it must be private to this user or to the data directory's owner.
func fallbackDir(dataDir string) (string, error) {
	path, err := os.ReadFile(filepath.Join(dataDir, datadir.SocketPathName))
	if err != nil {
		return "", err
	}
	prefix, owner, err := fallbackDirPrefix(dataDir)
	if err != nil {
		return "", err
	}
	dir := string(path)
	if !filepath.IsAbs(dir) || !strings.HasPrefix(filepath.Base(dir), prefix) {
		return "", fmt.Errorf("%s is not for this directory: %w", datadir.SocketPathName, fs.ErrNotExist)
	}
	var stat unix.Stat_t
	if err := unix.Lstat(dir, &stat); err != nil {
		return "", &fs.PathError{Op: "lstat", Path: dir, Err: err}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR || stat.Mode&0o077 != 0 || stat.Uid != owner && int(stat.Uid) != os.Geteuid() {
		return "", fmt.Errorf("%s is not a private directory of this user's: %w", dir, fs.ErrPermission)
	}
	return dir, nil
}

// removeFallback removes what listenFallback created, in this run or in one that crashed.
func removeFallback(dataDir string) error {
	if dir, err := fallbackDir(dataDir); err == nil {
		// Files that cannot be removed there do no harm.
		_, _ = os.Remove(filepath.Join(dir, datadir.SocketName)), os.Remove(dir)
	}
	return os.RemoveAll(filepath.Join(dataDir, datadir.SocketPathName))
}
