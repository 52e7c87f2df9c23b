package auth

import (
	"crypto/hmac"
	"crypto/md5"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	gohash "hash"
	"strings"
)

const (
	// noPassword is stored for a user who cannot log in with a password.
	noPassword = "none"
	// PBKDF2Algorithm is the hashing_algorithm of the hashes that Hash makes.
	PBKDF2Algorithm = "spoor_password_hashing_pbkdf2_sha256"

	rabbitPrefix   = "rabbit_password_hashing_"
	rabbitDefault  = rabbitPrefix + "sha256"
	rabbitSaltSize = 4
)

// rabbitHashes has RabbitMQ's hash functions by algorithm. RabbitMQ stores the salt, followed by the hash of the salt
// and the password.
var rabbitHashes = map[string]func() gohash.Hash{
	rabbitDefault: sha256.New, rabbitPrefix + "sha512": sha512.New, rabbitPrefix + "md5": md5.New,
}

// NoPassword returns the stored hash that no password matches.
func NoPassword() []byte { return []byte(noPassword) }

// Import returns the stored form of a password_hash and a hashing_algorithm from RabbitMQ's API. An empty hash means
// no password. Without an algorithm, the hash's length decides.
func Import(passwordHash, algorithm string) ([]byte, error) {
	if passwordHash == "" {
		return NoPassword(), nil
	}
	raw, err := base64.StdEncoding.DecodeString(passwordHash)
	if err != nil {
		return nil, errors.New("the password_hash is not base64")
	}
	if algorithm == PBKDF2Algorithm || algorithm == "" && strings.HasPrefix(string(raw), scheme+"$") {
		if _, err := parsePBKDF2(raw); err != nil {
			return nil, errors.New("the password_hash is not one that Spoor exported")
		}
		return raw, nil
	}
	if algorithm != "" && rabbitHashes[algorithm] == nil {
		return nil, fmt.Errorf("the hashing_algorithm %q is unknown; use %s, or the same with sha512 or md5", algorithm, rabbitDefault)
	}
	for name, newHash := range rabbitHashes {
		if (algorithm == name || algorithm == "") && len(raw) == rabbitSaltSize+newHash().Size() {
			return []byte(name + "$" + base64.StdEncoding.EncodeToString(raw)), nil
		}
	}
	return nil, fmt.Errorf("the password_hash has %d bytes, which does not fit its hashing_algorithm", len(raw))
}

// Export is the reverse of Import.
func Export(stored []byte) (passwordHash, algorithm string) {
	switch name, rest, _ := strings.Cut(string(stored), "$"); {
	case name == noPassword:
		return "", rabbitDefault
	case rabbitHashes[name] != nil:
		return rest, name
	}
	return base64.StdEncoding.EncodeToString(stored), PBKDF2Algorithm
}

func matchesRabbit(h gohash.Hash, encoded, password string) (bool, error) {
	raw, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(raw) < rabbitSaltSize {
		return false, errUnknownHash
	}
	h.Write(raw[:rabbitSaltSize])
	h.Write([]byte(password))
	return hmac.Equal(h.Sum(nil), raw[rabbitSaltSize:]), nil
}
