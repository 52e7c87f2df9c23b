package test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/spoormq/spoor/test/harness"
)

// issue makes a certificate for loopback. Without an issuer it is a CA.
func issue(t *testing.T, name string, issuer *tls.Certificate) *tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name, Organization: []string{"Shop"}}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{name + ".test"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: issuer == nil, BasicConstraintsValid: true,
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, &key.PublicKey, issuer.PrivateKey)
	require.NoError(t, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

// A securedBroker has TLS ports, and one CA for itself and its clients.
type securedBroker struct {
	*harness.Broker
	t                   *testing.T
	authority           *tls.Certificate
	files, amqps, https string
}

func startSecured(t *testing.T, flags ...string) *securedBroker {
	t.Parallel()
	b := &securedBroker{Broker: harness.New(t), t: t, authority: issue(t, "authority", nil), files: t.TempDir()}
	own := issue(t, "first", b.authority)
	b.Start(append(flags, "--amqps", "127.0.0.1:0", "--https", "127.0.0.1:0",
		"--tls-cert", b.saveCertificate("cert.pem", own), "--tls-key", b.saveKey(own), "--tls-client-ca", b.saveCertificate("ca.pem", b.authority))...)
	found := regexp.MustCompile(`amqps=(\S+) https=(\S+)`).FindStringSubmatch(b.Stderr())
	b.amqps, b.https = found[1], found[2]
	return b
}

func (b *securedBroker) save(name, kind string, der []byte) string {
	path := filepath.Join(b.files, name)
	require.NoError(b.t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	return path
}

func (b *securedBroker) saveCertificate(name string, c *tls.Certificate) string {
	return b.save(name, "CERTIFICATE", c.Certificate[0])
}

func (b *securedBroker) saveKey(c *tls.Certificate) string {
	der, err := x509.MarshalPKCS8PrivateKey(c.PrivateKey)
	require.NoError(b.t, err)
	return b.save("key.pem", "PRIVATE KEY", der)
}

// client shows its certificate, if it has one, whichever CAs the broker asks for.
func (b *securedBroker) client(shown *tls.Certificate) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(b.authority.Leaf)
	if shown != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return shown, nil }
	}
	return config
}

func (b *securedBroker) dial(shown *tls.Certificate, mechanisms ...amqp.Authentication) (*amqp.Connection, error) {
	conn, err := amqp.DialConfig("amqps://guest:guest@"+b.amqps, amqp.Config{TLSClientConfig: b.client(shown), SASL: mechanisms})
	if err == nil {
		b.t.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

// names returns the name in the certificate of each TLS port.
func (b *securedBroker) names() []string {
	conn, err := b.dial(nil)
	require.NoError(b.t, err)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: b.client(nil), DisableKeepAlives: true}}
	response, err := client.Get("https://" + b.https + "/health/ready")
	require.NoError(b.t, err)
	defer response.Body.Close()
	require.Equal(b.t, http.StatusOK, response.StatusCode)
	return []string{conn.ConnectionState().PeerCertificates[0].Subject.CommonName, response.TLS.PeerCertificates[0].Subject.CommonName}
}

func (b *securedBroker) addPasswordless(name string) {
	b.MustRunWithInput(`{"users":[{"name":"`+name+`"}],"permissions":[{"user":"`+name+`","vhost":"/"}]}`, "definitions", "import", "-")
}

func TestCertificatesAreReplacedUnderOpenConnections(t *testing.T) {
	b := startSecured(t)
	old, err := b.dial(nil)
	require.NoError(t, err)
	require.Equal(t, []string{"first", "first"}, b.names())
	next := issue(t, "second", b.authority)
	b.saveCertificate("cert.pem", next)
	require.Equal(t, []string{"first", "first"}, b.names(), "while the key is still the old one")
	b.saveKey(next)
	require.Equal(t, []string{"second", "second"}, b.names())

	ch, err := old.Channel()
	require.NoError(t, err)
	q, err := ch.QueueDeclare("", false, false, true, false, nil)
	require.NoError(t, err)
	body := bytes.Repeat([]byte("large"), 300_000)
	require.NoError(t, ch.Publish("", q.Name, false, false, amqp.Publishing{Body: body}))
	d, _, err := ch.Get(q.Name, true)
	require.NoError(t, err)
	require.True(t, bytes.Equal(body, d.Body))

	refused := harness.New(t).Serve("--amqps", "127.0.0.1:0", "--tls-cert", filepath.Join(b.files, "ca.pem"), "--tls-key", filepath.Join(b.files, "key.pem")).Wait()
	require.Equal(t, 1, refused.Status)
	require.Contains(t, refused.Stderr, "private key does not match")
}

func TestOnlyATrustedCertificateLogsItsUserIn(t *testing.T) {
	b := startSecured(t)
	b.addPasswordless("ann")
	ann, external := issue(t, "ann", b.authority), &amqp.ExternalAuth{}
	_, err := b.dial(ann, external)
	require.NoError(t, err)
	require.Equal(t, "ann", b.Log("--type", "connection-open")[0].User)

	stranger := issue(t, "authority", nil)
	for why, shown := range map[string]*tls.Certificate{"none": nil, "no such user": issue(t, "bob", b.authority), "forged": issue(t, "ann", stranger)} {
		_, err := b.dial(shown, external)
		require.Error(t, err, why)
	}
	// A client may ask for the mechanism though it was not offered.
	c := (&broker{Broker: b.Broker, t: t}).rawSocket()
	hello := plain(login{})
	hello.Mechanism, hello.Response = "EXTERNAL", "ann"
	require.NotContains(t, c.greet(hello).Mechanisms, "EXTERNAL")
	c.requireClosed(403, "it needs TLS")

	b.saveCertificate("ca.pem", stranger)
	_, err = b.dial(ann, external)
	require.Error(t, err, "after its authority was replaced")
	_, err = b.dial(issue(t, "ann", stranger), external)
	require.NoError(t, err)
}

func TestACertificateCanBeRequiredAndNameItsUserOtherwise(t *testing.T) {
	t.Parallel()
	for from, user := range map[string]string{"distinguished-name": "CN=ann,O=Shop", "dns": "ann.test"} {
		t.Run(from, func(t *testing.T) {
			b := startSecured(t, "--tls-require-client-cert", "--tls-login-from", from)
			b.addPasswordless(user)
			_, err := b.dial(nil)
			require.Error(t, err)
			_, err = b.dial(issue(t, "ann", b.authority), &amqp.ExternalAuth{})
			require.NoError(t, err)
		})
	}
}
