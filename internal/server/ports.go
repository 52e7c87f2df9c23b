package server

import (
	"crypto/tls"
	"fmt"
	"net"
	"strings"

	"github.com/spoormq/spoor/internal/api/rabbitmq"
	"github.com/spoormq/spoor/internal/server/listener"
)

// ports are the listeners, of which any may be nil.
type ports struct {
	amqp, http, amqps, https net.Listener
	certificates             *certificates
}

type namedPort struct {
	name     string
	listener *net.Listener
}

func (p *ports) all() []namedPort {
	return []namedPort{{"amqp", &p.amqp}, {"http", &p.http}, {"amqps", &p.amqps}, {"https", &p.https}}
}

func listen(config Config) (_ *ports, err error) {
	p := &ports{}
	if config.AMQPS != "" || config.HTTPS != "" {
		if p.certificates, err = loadCertificates(config.TLS, config.Logger); err != nil {
			return nil, err
		}
	}
	addresses := map[string]string{"amqp": config.AMQP, "http": config.HTTP, "amqps": config.AMQPS, "https": config.HTTPS}
	for _, port := range p.all() {
		if addresses[port.name] == "" {
			continue
		}
		if *port.listener, err = net.Listen("tcp", addresses[port.name]); err != nil {
			p.close()
			return nil, fmt.Errorf("%w; choose another address with --%s", err, port.name)
		}
	}
	if p.https != nil {
		p.https = tls.NewListener(p.https, p.certificates.config(false))
	}
	return p, nil
}

func (p *ports) serveAMQP(acceptor *listener.Acceptor, handle func(*listener.Conn)) {
	if p.amqp != nil {
		acceptor.Serve(p.amqp, nil, handle)
	}
	if p.amqps != nil {
		acceptor.Serve(p.amqps, &listener.TLS{Config: p.certificates.config(true), User: p.certificates.user}, handle)
	}
}

// addresses returns each port's name and address in turn, for a log line.
func (p *ports) addresses() (pairs []any) {
	for _, port := range p.all() {
		if l := *port.listener; l != nil {
			pairs = append(pairs, port.name, l.Addr().String())
		}
	}
	return pairs
}

func (p *ports) listeners() (all []rabbitmq.Listener) {
	for _, port := range p.all() {
		if *port.listener == nil {
			continue
		}
		l := rabbitmq.Listener{Protocol: strings.Replace(port.name, "amqps", "amqp/ssl", 1), Address: (*port.listener).Addr().String()}
		if port.name == "amqps" || port.name == "https" {
			l.Certificates = func() rabbitmq.Certificates { return p.certificates.inUse(port.name == "amqps") }
		}
		all = append(all, l)
	}
	return all
}

func (p *ports) close() {
	for _, port := range p.all() {
		if l := *port.listener; l != nil {
			_ = l.Close()
		}
	}
}
