package server

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spoormq/spoor/internal/api/rabbitmq"
	"github.com/spoormq/spoor/internal/text/textfile"
)

// TLS names the PEM files for the ports that use it.
type TLS struct {
	Cert, Key string
	// ClientCA, if set, has the authorities for the certificates of AMQP clients.
	ClientCA          string
	RequireClientCert bool
	// LoginFrom is one of LoginSources.
	LoginFrom string
}

// LoginSources are the parts of a certificate that can name a user. The first is the default.
var LoginSources = []string{"common-name", "distinguished-name", "dns", "email", "uri"}

// certificates follow their files. Each handshake reads them, which costs far
// less than its signature, and works however they are replaced.
type certificates struct {
	TLS
	logger *slog.Logger

	mu sync.Mutex
	// seen is what the files held when they were last parsed, whether or not that was any good.
	seen    contents
	current *trust
}

// contents are those of the files, or why they could not be read.
type contents struct{ cert, key, clientCA, failure string }

type trust struct {
	own     tls.Certificate
	clients *x509.CertPool
	// chain has the certificates of own, and authorities those of clients.
	chain, authorities []*x509.Certificate
}

func loadCertificates(files TLS, logger *slog.Logger) (_ *certificates, err error) {
	c := &certificates{TLS: files, logger: logger}
	c.seen = c.read()
	if c.current, err = c.parse(c.seen); err != nil {
		return nil, err
	}
	if expiry := c.current.own.Leaf.NotAfter; time.Now().After(expiry) {
		logger.Warn("the certificate has expired", "file", c.Cert, "expired", expiry)
	}
	return c, nil
}

func (c *certificates) read() (found contents) {
	text := func(path string) string {
		if path == "" {
			return ""
		}
		data, err := os.ReadFile(path)
		if err != nil {
			found.failure = err.Error()
		} else if data, err = textfile.Decode(data); err != nil {
			found.failure = path + " is not text; convert it to PEM"
		}
		return string(data)
	}
	cert, key, clientCA := text(c.Cert), text(c.Key), text(c.ClientCA)
	return contents{cert, key, clientCA, found.failure}
}

func (c *certificates) parse(found contents) (_ *trust, err error) {
	if found.failure != "" {
		return nil, errors.New(found.failure)
	}
	if strings.Contains(found.key, "ENCRYPTED PRIVATE KEY") || strings.Contains(found.key, "4,ENCRYPTED") {
		return nil, fmt.Errorf("the key in %s has a passphrase; remove it with openssl pkey", c.Key)
	}
	t := &trust{}
	if t.own, err = tls.X509KeyPair([]byte(found.cert), []byte(found.key)); err != nil {
		return nil, fmt.Errorf("the certificate %s with the key %s: %w", c.Cert, c.Key, err)
	}
	t.chain = parseCertificates(found.cert)
	if c.ClientCA != "" {
		if t.authorities = parseCertificates(found.clientCA); t.authorities == nil {
			return nil, fmt.Errorf("%s has no certificate in PEM form", c.ClientCA)
		}
		t.clients = x509.NewCertPool()
		for _, authority := range t.authorities {
			t.clients.AddCert(authority)
		}
	}
	return t, nil
}

// parseCertificates passes over whatever else a PEM text has.
func parseCertificates(text string) (all []*x509.Certificate) {
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil && block.Type == "CERTIFICATE" {
			all = append(all, certificate)
		}
	}
	return all
}

// inUse returns the certificates that the next handshake would use.
func (c *certificates) inUse(askClients bool) rabbitmq.Certificates {
	t := c.latest()
	used := rabbitmq.Certificates{File: c.Cert, Chain: t.chain}
	if askClients {
		used.CAFile, used.CAs = c.ClientCA, t.authorities
	}
	return used
}

// latest keeps to the last good files while the present ones are not, as
// between the replacing of a certificate and that of its key.
func (c *certificates) latest() *trust {
	c.mu.Lock()
	defer c.mu.Unlock()
	if found := c.read(); found != c.seen {
		c.seen = found
		if next, err := c.parse(found); err != nil {
			c.logger.Warn("the TLS files have changed and cannot be used, so the ones before stay in use", "error", err)
		} else {
			c.current = next
			c.logger.Info("reloaded the TLS files", "expires", next.own.Leaf.NotAfter)
		}
	}
	return c.current
}

// config resumes no sessions, so that none outlasts the authority that it was verified by.
func (c *certificates) config(askClients bool) *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		t := c.latest()
		config := &tls.Config{Certificates: []tls.Certificate{t.own}, MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true}
		if askClients && t.clients != nil {
			config.ClientCAs, config.ClientAuth = t.clients, tls.VerifyClientCertIfGiven
			if c.RequireClientCert {
				config.ClientAuth = tls.RequireAndVerifyClientCert
			}
		}
		return config, nil
	}}
}

// user returns the name in a client's certificate: of several of one kind, the first.
func (c *certificates) user(certificate *x509.Certificate) (string, error) {
	var names []string
	switch c.LoginFrom {
	case "distinguished-name":
		// The parsed subject has lost the order of its parts.
		var subject pkix.RDNSequence
		if _, err := asn1.Unmarshal(certificate.RawSubject, &subject); err == nil {
			names = []string{subject.String()}
		}
	case "dns":
		names = certificate.DNSNames
	case "email":
		names = certificate.EmailAddresses
	case "uri":
		for _, uri := range certificate.URIs {
			names = append(names, uri.String())
		}
	default:
		names = []string{certificate.Subject.CommonName}
	}
	if len(names) == 0 || names[0] == "" {
		return "", fmt.Errorf("the certificate has no %s, which is what names a user on this broker", c.LoginFrom)
	}
	return names[0], nil
}
