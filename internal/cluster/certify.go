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

// caName is the base name of the CA's files.
const caName = "ca"

// A node's certificate cannot be renewed without an operator, and a cluster whose certificates have expired stops.
const certificateYears = 20

// Certify writes HOST.pem and HOST.key into dir for each host that has none, signed by the CA in ca.pem and ca.key.
// It creates the CA first if there is none. It returns the paths of the new certificates, and overwrites no file.
func Certify(dir string, hosts []string) (made []string, _ error) {
	for _, host := range hosts {
		if CheckAddress(net.JoinHostPort(host, "1")) != nil || host == caName {
			return nil, fmt.Errorf("%.300q is not a valid host name; give a DNS name in lower case or an IP address, without a port", host)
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
	err := issue(caName, &x509.Certificate{
		Subject: pkix.Name{CommonName: "Spoor cluster"}, KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}, nil)
	if err != nil {
		return nil, err
	}
	ca, err := tls.LoadX509KeyPair(filepath.Join(dir, caName+".pem"), filepath.Join(dir, caName+".key"))
	if err != nil {
		return nil, fmt.Errorf("the CA in %s: %w", dir, err)
	}
	for _, host := range hosts {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: host}, KeyUsage: x509.KeyUsageDigitalSignature,
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}, DNSNames: []string{host},
		}
		if ip := net.ParseIP(host); ip != nil {
			template.DNSNames, template.IPAddresses = nil, []net.IP{ip}
		}
		if err := issue(host, template, &ca); err != nil {
			return nil, err
		}
	}
	return made, nil
}

// writeCertificate creates a key and a certificate, which is self-signed if by is nil.
func writeCertificate(path string, template *x509.Certificate, by *tls.Certificate) error {
	public, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	// A node whose clock is behind, by any amount, must still be able to connect.
	template.NotBefore, template.NotAfter = time.Unix(0, 0), time.Now().AddDate(certificateYears, 0, 0)
	parent, signer := template, crypto.PrivateKey(key)
	if by != nil {
		parent, signer = by.Leaf, by.PrivateKey
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, parent, public, signer)
	if err != nil {
		return err
	}
	// This fails only for an unknown key type.
	private, _ := x509.MarshalPKCS8PrivateKey(key)
	if err := keyfile.Create(path+".key", "PRIVATE KEY", private, 0o600); err != nil {
		return err
	}
	return keyfile.Create(path+".pem", "CERTIFICATE", certificate, 0o644)
}
