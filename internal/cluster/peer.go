package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/spoormq/spoor/internal/server/listener"
)

// What a connection between nodes carries is agreed in its TLS handshake. A
// later version adds a name, and keeps these for a rolling upgrade.
const (
	speaksRaft   = "spoor-raft/1"
	speaksClient = "spoor-client/1"
	speaksHTTP   = "http/1.1"
)

const (
	// answerTime is how long another node may take to connect, or to give a short answer.
	answerTime = 3 * time.Second
	maxNote    = 64 << 10
)

// checkCertificate finds the mistakes that would otherwise show only in other nodes' logs.
func (c *Cluster) checkCertificate() error {
	own, authorities := c.config.Trust()
	between := x509.NewCertPool()
	for _, der := range own.Certificate[1:] {
		if certificate, err := x509.ParseCertificate(der); err == nil {
			between.AddCert(certificate)
		}
	}
	host, _, err := net.SplitHostPort(c.config.Address)
	for _, use := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		if err == nil {
			_, err = own.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: authorities, Intermediates: between, KeyUsages: []x509.ExtKeyUsage{use}})
		}
	}
	if err != nil {
		return fmt.Errorf("the cluster-cert must be for %s, as a server and as a client, from an authority in cluster-ca: %w", host, err)
	}
	return nil
}

func (c *Cluster) dial(ctx context.Context, address, protocol string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	own, authorities := c.config.Trust()
	dialer := tls.Dialer{Config: &tls.Config{
		Certificates: []tls.Certificate{own}, RootCAs: authorities, NextProtos: []string{protocol}, MinVersion: tls.VersionTLS13,
	}}
	return dialer.DialContext(ctx, "tcp", address)
}

func (c *Cluster) newClient() *http.Client {
	return &http.Client{Transport: &http.Transport{
		DialTLSContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return c.dial(ctx, address, speaksHTTP)
		},
		DisableCompression: true, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 16,
	}}
}

// servePeers answers on the cluster's port until stop.
func (c *Cluster) servePeers(port net.Listener) (stop func()) {
	routes := http.NewServeMux()
	routes.HandleFunc("GET "+pathReport, c.answerReport)
	routes.HandleFunc("GET "+pathClock, c.answerClock)
	routes.Handle("POST "+pathJoin, c.asLeader(c.answerJoin))
	routes.Handle("POST "+pathCloseClients, c.asLeader(c.answerCloseClients))
	routes.HandleFunc("GET "+pathCopy, c.answerCopy)
	routes.HandleFunc("GET "+pathFiles, c.answerFiles)
	routes.HandleFunc("GET "+pathFile, c.answerFiles)
	routes.HandleFunc("GET "+pathSnapshot+"{record}", c.answerSnapshot)
	routes.HandleFunc("GET "+pathLogin+"{job}", c.answerLogin)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.Header.Get(headerWay) != "":
				c.forMembers(c.answerForwarded)(w, r)
			case r.URL.Path == pathReport, r.URL.Path == pathJoin:
				// By these a node joins, or learns that it has been removed.
				routes.ServeHTTP(w, r)
			default:
				c.forMembers(routes.ServeHTTP)(w, r)
			}
		}),
		TLSNextProto: map[string]func(*http.Server, *tls.Conn, http.Handler){
			speaksRaft:   func(_ *http.Server, conn *tls.Conn, _ http.Handler) { c.receive(conn) },
			speaksClient: func(_ *http.Server, conn *tls.Conn, _ http.Handler) { c.receiveClient(conn) },
		},
		ConnContext: WithConn, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute,
		// Any stranger can cause a line about a handshake. The node that is refused says why in its own log.
		ErrorLog: c.debugLog(),
	}
	secured := tls.NewListener(listener.BelowTLS(port), &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		own, authorities := c.config.Trust()
		return &tls.Config{
			Certificates: []tls.Certificate{own}, ClientCAs: authorities, ClientAuth: tls.RequireAndVerifyClientCert,
			NextProtos: []string{speaksRaft, speaksClient, speaksHTTP}, MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true,
		}, nil
	}})
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(secured); !errors.Is(err, http.ErrServerClosed) {
			c.logger.Error("the cluster's port no longer answers", "error", err)
		}
	}()
	return func() {
		_ = server.Close()
		<-done
	}
}

func (c *Cluster) answerReport(w http.ResponseWriter, r *http.Request) {
	report := c.Report()
	if c.trust().checkMember(certificateOf(*r.TLS)) != nil {
		report.Vitals = nil
	}
	_ = json.NewEncoder(w).Encode(report)
}

func (c *Cluster) debugLog() *log.Logger {
	return slog.NewLogLogger(c.logger.Handler(), slog.LevelDebug)
}

// asLeader answers within a spell as leader.
func (c *Cluster) asLeader(answer func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		role := c.leading()
		if role == nil {
			http.Error(w, "it is not the leader", http.StatusServiceUnavailable)
			return
		}
		role.requests.serve(w, r, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := answer(w, r); err != nil {
				http.Error(w, err.Error(), http.StatusConflict)
			}
		}))
	}
}

// ask makes a request of another node: a POST if there is a question. read gets the body of a good answer.
func (c *Cluster) ask(ctx context.Context, address, path string, question any, read func(io.Reader) error) error {
	method, body := http.MethodGet, []byte(nil)
	if question != nil {
		method = http.MethodPost
		body, _ = json.Marshal(question) // it is one of our own structs
	}
	request, err := http.NewRequestWithContext(ctx, method, "https://"+address+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := c.client.Do(request)
	if err != nil {
		return explain(errors.Unwrap(err)) // without the URL
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, maxNote))
		return errors.New(strings.TrimSpace(string(text)))
	}
	return read(response.Body)
}

// A note is a short JSON text at the start of a stream, read without reading past it.
func writeNote(conn net.Conn, note any) error {
	text, err := json.Marshal(note)
	if err == nil {
		_, err = conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...))
	}
	return err
}

func readNote(conn net.Conn, note any) error {
	_ = conn.SetReadDeadline(time.Now().Add(answerTime))
	defer func() { _ = conn.SetReadDeadline(time.Time{}) }()
	var size uint32
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return err
	}
	text, err := io.ReadAll(io.LimitReader(conn, int64(min(size, maxNote))))
	if err != nil {
		return err
	}
	return json.Unmarshal(text, note)
}

// hangUp closes a connection at once. Closing TLS first writes, and the other end may not be reading.
func hangUp(conn net.Conn) {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	_ = conn.Close()
}
