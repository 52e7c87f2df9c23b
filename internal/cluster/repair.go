package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/spoormq/spoor/wal/logdir"
)

// A node repairs its log from another node's with these requests. The first lists the files, and the second reads a part of one.
const (
	pathFiles = "/files"
	pathFile  = "/file"
	// maxFileResponse limits the response to either, in bytes.
	maxFileResponse = 32 << 20
)

// handleFiles pins no file for the requesting node, which starts again if a file disappears.
func (c *Cluster) handleFiles(w http.ResponseWriter, r *http.Request) {
	response, err := c.readFiles(r.URL)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(response)))
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = deadlineWriter{w}.Write(response)
}

func (c *Cluster) readFiles(asked *url.URL) ([]byte, error) {
	m := c.currentMember()
	if m == nil {
		return nil, errors.New(noLogOpen)
	}
	if asked.Path == pathFile {
		offset, err := strconv.ParseInt(asked.Query().Get("offset"), 10, 64)
		if err != nil {
			return nil, err
		}
		return m.log.Reader().ReadFileAt(asked.Query().Get("name"), offset)
	}
	own, err := m.log.Reader().Copy()
	if err != nil {
		return nil, err
	}
	return json.Marshal(own.Names)
}

// OtherMembers returns the addresses of the other nodes, with the leader's last, since that is the busiest.
func (c *Cluster) OtherMembers() []string {
	own := c.Report()
	others := slices.DeleteFunc(addressesOf(own.Members), func(address string) bool { return address == c.config.Address })
	if i := slices.Index(others, own.Leader); i >= 0 {
		others = append(slices.Delete(others, i, i+1), own.Leader)
	}
	return others
}

// LogOf returns the committed log of another node, which is downloaded as it is read.
func (c *Cluster) LogOf(ctx context.Context, address string) (log logdir.Copy, _ error) {
	get := func(path string) (response []byte, err error) {
		err = c.download(ctx, address, path, func(body io.Reader) (err error) {
			response, err = io.ReadAll(io.LimitReader(body, maxFileResponse))
			return err
		})
		return response, err
	}
	log.ReadAt = func(name string, offset int64) ([]byte, error) {
		return get(pathFile + "?" + url.Values{"name": {name}, "offset": {strconv.FormatInt(offset, 10)}}.Encode())
	}
	list, err := get(pathFiles)
	if err == nil {
		err = json.Unmarshal(list, &log.Names)
	}
	return log, err
}
