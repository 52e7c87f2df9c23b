package cluster

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/spoormq/spoor/internal/auth/keyfile"
)

// authorityName is what the files of a cluster's authority are called.
const authorityName = "ca"

// A node's certificate cannot be renewed without an operator, and a cluster whose certificates have expired stops.
const certificateYears = 20

// Certify writes HOST.pem and HOST.key into dir for each host that has none,
// signed by the authority in ca.pem and ca.key, which it makes first if there is
// none. It returns the certificates that it has made, and overwrites no file.
func Certify(dir string, hosts []string) (made []string, _ error) {
	for _, host := range hosts {
		if CheckAddress(net.JoinHostPort(host, "1")) != nil || host == authorityName {
			return nil, fmt.Errorf("%.300q is no name for a node's host; give a DNS name in lower case or an IP address, without a port", host)
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	issue := func(name string, template *x509.Certificate, by *tls.Certificate) error {
		path := filepath.Join(dir, name)
		if _, err := os.Stat(path + ".pem"); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		made = append(made, path+".pem")
		return writeCertificate(path, template, by)
	}
	err := issue(authorityName, &x509.Certificate{
		Subject: pkix.Name{CommonName: "Spoor cluster"}, KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}, nil)
	if err != nil {
		return nil, err
	}
	authority, err := tls.LoadX509KeyPair(filepath.Join(dir, authorityName+".pem"), filepath.Join(dir, authorityName+".key"))
	if err != nil {
		return nil, fmt.Errorf("the authority in %s: %w", dir, err)
	}
	for _, host := range hosts {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: host}, KeyUsage: x509.KeyUsageDigitalSignature,
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}, DNSNames: []string{host},
		}
		if ip := net.ParseIP(host); ip != nil {
			template.DNSNames, template.IPAddresses = nil, []net.IP{ip}
		}
		if err := issue(host, template, &authority); err != nil {
			return nil, err
		}
	}
	return made, nil
}

// writeCertificate makes a key, and a certificate that it signs itself if by is nil.
func writeCertificate(path string, template *x509.Certificate, by *tls.Certificate) error {
	public, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	// A node's clock may be behind by any amount, and must not cut it off.
	template.NotBefore, template.NotAfter = time.Unix(0, 0), time.Now().AddDate(certificateYears, 0, 0)
	parent, signer := template, crypto.PrivateKey(key)
	if by != nil {
		parent, signer = by.Leaf, by.PrivateKey
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, parent, public, signer)
	if err != nil {
		return err
	}
	// It fails only for a type of key that it does not know.
	private, _ := x509.MarshalPKCS8PrivateKey(key)
	if err := keyfile.Create(path+".key", "PRIVATE KEY", private, 0o600); err != nil {
		return err
	}
	return keyfile.Create(path+".pem", "CERTIFICATE", certificate, 0o644)
}
