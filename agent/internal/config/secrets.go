package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/alert"
)

// serviceCredentials is where a command run by hand finds the running service's.
const serviceCredentials = "/run/credentials/crater-sidecar.service"

// CheckSecrets reports a receiver whose files cannot be read, with which the
// daemon would refuse to start.
func (c Config) CheckSecrets() error {
	_, err := Receivers(c)
	return err
}

// Receivers reads the secrets of every receiver. Only commands that send
// alerts call it, so the others work for users who cannot read the secrets.
func Receivers(c Config) ([]alert.Receiver, error) {
	var out []alert.Receiver
	for _, a := range c.Alerts {
		address, err := readSecret(a.URL, a.URLFile)
		if err == nil {
			err = alert.CheckURL(address)
		}
		if err != nil {
			return nil, fmt.Errorf("alert %s: url_file: %w", a.Name, err)
		}
		secret, err := readSecret(a.Secret, a.SecretFile)
		if err != nil {
			return nil, fmt.Errorf("alert %s: secret_file: %w", a.Name, err)
		}
		receiver := alert.Receiver{
			Name: a.Name, Format: a.Format, MinSeverity: a.MinSeverity,
			URL: address, Secret: secret, User: a.User, Channel: a.Channel, Topic: a.Topic,
		}
		if err := receiver.Validate(); err != nil {
			return nil, fmt.Errorf("alert %s: %w", a.Name, err)
		}
		out = append(out, receiver)
	}
	return out, nil
}

// readSecret returns inline, or else the file's text. A relative file is a
// systemd credential where the service has any, and otherwise lies beside the
// default configuration.
func readSecret(inline, file string) (string, error) {
	if file == "" {
		return inline, nil
	}
	if !filepath.IsAbs(file) {
		credential := filepath.Join(cmp.Or(os.Getenv("CREDENTIALS_DIRECTORY"), serviceCredentials), file)
		file = filepath.Join(filepath.Dir(DefaultPath), file)
		if _, err := os.Stat(credential); err == nil && filepath.IsAbs(credential) {
			file = credential
		}
	}
	text, err := readText(file)
	if err != nil {
		return "", err
	}
	secret := strings.TrimSpace(string(text))
	if secret == "" {
		return "", fmt.Errorf("%s is empty", file)
	}
	return secret, nil
}
