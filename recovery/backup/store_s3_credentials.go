package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

const checkCredentials = "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the AWS profile"

var errCredentials = errors.New("there are no credentials to sign with; " + checkCredentials)

// quotedLine matches the profile parser's errors that quote a line, which may contain a secret.
var quotedLine = regexp.MustCompile(`(?s)^(key-value delimiter not found|empty key name|missing closing key quote).*`)

// awsCredentials takes keys from the environment, or else from the profile. The library's own chain would ignore errors and
// send unsigned requests. Instance roles are left out, since they would contact a metadata address unasked.
type awsCredentials struct{ credentials.Expiry }

func (c *awsCredentials) Retrieve() (credentials.Value, error) {
	return c.RetrieveWithCredContext(&credentials.CredContext{Context: context.Background()})
}

// RetrieveWithCredContext does not wrap causes, since a missing profile file must not look like a missing object.
func (c *awsCredentials) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	keys, err := new(credentials.EnvAWS).RetrieveWithCredContext(cc)
	missing := "the environment has only one of the two"
	if err == nil && keys.AccessKeyID == "" && keys.SecretAccessKey == "" {
		keys, err = readProfile(cc)
		missing = "the profile has no keys, sso_role_name or credential_process that gives both"
	}
	switch {
	case err != nil:
		return credentials.Value{}, fmt.Errorf("%w: the profile: %s", errCredentials, quotedLine.ReplaceAllString(err.Error(), "$1"))
	case keys.AccessKeyID == "" || keys.SecretAccessKey == "":
		return credentials.Value{}, fmt.Errorf("%w: %s", errCredentials, missing)
	}
	c.SetExpiration(keys.Expiration, credentials.DefaultExpiryWindow)
	return keys, nil
}

// readProfile does not wait for a credential_process that hangs, which the library cannot cancel.
func readProfile(cc *credentials.CredContext) (credentials.Value, error) {
	var keys credentials.Value
	done := make(chan error, 1)
	go func() {
		var err error
		keys, err = new(credentials.FileAWSCredentials).RetrieveWithCredContext(cc)
		done <- err
	}()
	select {
	case err := <-done:
		if failed, ok := errors.AsType[*exec.ExitError](err); ok {
			err = fmt.Errorf("its credential_process: %w: %s", err, bytes.TrimSpace(failed.Stderr))
		}
		return keys, err
	case <-cc.Context.Done():
		return credentials.Value{}, context.Cause(cc.Context)
	}
}
