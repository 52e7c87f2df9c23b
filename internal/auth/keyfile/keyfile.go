// Package keyfile writes and reads the PEM files of keys and certificates.
package keyfile

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
)

// CreatePair makes an Ed25519 key, and writes it to path as PKCS #8 and its
// public half to path.pub, both in PEM. It overwrites neither file.
func CreatePair(path string) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	// These fail only for a type of key that they do not know.
	privateDER, _ := x509.MarshalPKCS8PrivateKey(private)
	publicDER, _ := x509.MarshalPKIXPublicKey(public)
	if err := Create(path, "PRIVATE KEY", privateDER, 0o600); err != nil {
		return err
	}
	if err := Create(path+".pub", "PUBLIC KEY", publicDER, 0o644); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// Create writes a new file with one PEM block, and syncs it. It overwrites nothing.
func Create(path, kind string, der []byte, mode os.FileMode) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return fmt.Errorf("create a key file: %w", err)
	}
	return errors.Join(pem.Encode(f, &pem.Block{Type: kind, Bytes: der}), f.Sync(), f.Close())
}

// ReadPrivate reads a key as CreatePair or OpenSSL writes it.
func ReadPrivate(path string) (ed25519.PrivateKey, error) {
	return readKey[ed25519.PrivateKey](path, "private", x509.ParsePKCS8PrivateKey)
}

// ReadPublic reads a key's public half, as CreatePair or OpenSSL writes it.
func ReadPublic(path string) (ed25519.PublicKey, error) {
	return readKey[ed25519.PublicKey](path, "public", x509.ParsePKIXPublicKey)
}

func readKey[K ~[]byte](path, kind string, parse func([]byte) (any, error)) (K, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(data); block != nil {
		parsed, _ := parse(block.Bytes)
		if key, ok := parsed.(K); ok {
			return key, nil
		}
	}
	return nil, fmt.Errorf("%s does not contain an unencrypted Ed25519 %s key in PEM", path, kind)
}
