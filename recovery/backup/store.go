package backup

import (
	"context"
	"fmt"
	"io"
	"strings"
)

// maxObject bounds what is read from a store at once, in bytes.
const maxObject = 64 << 20

const bucketScheme = "s3://"

// A Store contains the objects of one backup, under names with slashes.
type Store interface {
	// Put stores an object durably. If it fails, the name has its old content or all of the new.
	Put(ctx context.Context, name string, data []byte) error
	// Get fails with fs.ErrNotExist if there is no such object.
	Get(ctx context.Context, name string) ([]byte, error)
	// List returns the sizes of the objects in a folder, by their names within it.
	List(ctx context.Context, folder string) (map[string]int64, error)
	// Delete removes an object, if it is there.
	Delete(ctx context.Context, name string) error
	// String returns the location, for messages. It contains no secret.
	String() string
}

// Location says where a backup is.
type Location struct {
	// URL is a directory's path, or s3://BUCKET/PREFIX.
	URL string
	// Endpoint is the S3 server, as https://HOST[:PORT] or http://HOST[:PORT]. It has no default.
	Endpoint string
	// Region is requested from the server if it is empty.
	Region string
}

// IsBucket reports whether the location is in S3.
func (l Location) IsBucket() bool { return strings.HasPrefix(l.URL, bucketScheme) }

// Open returns the store at a location. It neither creates nor contacts anything.
func Open(l Location) (Store, error) {
	if l.IsBucket() {
		return openBucket(strings.TrimPrefix(l.URL, bucketScheme), l)
	}
	if l.URL == "" || strings.Contains(l.URL, "://") {
		return nil, fmt.Errorf("%q is not a valid backup location; give a directory, or s3://BUCKET/PREFIX", l.URL)
	}
	if l.Endpoint != "" || l.Region != "" {
		return nil, fmt.Errorf("%q is a directory, which takes no endpoint or region; write s3://BUCKET/PREFIX for a bucket", l.URL)
	}
	return &directory{root: l.URL}, nil
}

// readObject reads all of an object, up to maxObject.
func readObject(name string, r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxObject+1))
	if len(data) > maxObject {
		return nil, fmt.Errorf("%w: %s is larger than %d bytes", ErrDamaged, name, maxObject)
	}
	return data, err
}
