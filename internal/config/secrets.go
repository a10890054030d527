package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/alert"
	"github.com/crater-sidecar/crater-sidecar/internal/archive"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

// serviceCredentials is where a command run by hand finds the running service's.
const serviceCredentials = "/run/credentials/crater-sidecar.service"

// CheckSecrets reports each receiver that cannot be used, and the archive if it cannot.
func (c Config) CheckSecrets() error {
	var errs []error
	for _, r := range Receivers(c) {
		if r.Problem != "" {
			errs = append(errs, fmt.Errorf("alert %s: %s", r.Name, r.Problem))
		}
	}
	if s := ArchiveSettings(c); s.Problem != "" {
		errs = append(errs, errors.New("archive: "+s.Problem))
	}
	return errors.Join(errs...)
}

// Receivers reads the secrets of every receiver, and sets the Problem of one that cannot be used.
// Only commands that send alerts call it, so the others work for users who cannot read the secrets.
func Receivers(c Config) []alert.Receiver {
	var out []alert.Receiver
	for i, a := range c.Alerts {
		r := alert.Receiver{Name: a.Name, Format: a.Format, MinSeverity: a.MinSeverity, User: a.User, Channel: a.Channel, Topic: a.Topic}
		if slices.ContainsFunc(out, func(other alert.Receiver) bool { return other.Name == r.Name }) {
			r.Name = fmt.Sprintf("%s-%d", r.Name, i+1) // a name owns a queue
		}
		if err := a.complete(&r); err != nil {
			r.Problem = plaintext.Cause(err.Error())
		}
		out = append(out, r)
	}
	return out
}

func (a alertConfig) complete(r *alert.Receiver) (err error) {
	if a.mistake != "" {
		return errors.New(a.mistake)
	}
	var p problems
	if p.alert("", a); len(p) > 0 {
		return errors.New(p[0].key + ": " + p[0].text)
	}
	if r.URL, err = readSecret(a.URL, a.URLFile); err == nil {
		err = alert.CheckURL(r.URL)
	}
	if err != nil {
		return fmt.Errorf("url_file: %w", err)
	}
	if p.chatWebhook("", a, r.URL); len(p) > 0 {
		return errors.New(p[0].key + ": " + p[0].text)
	}
	if r.Secret, err = readSecret(a.Secret, a.SecretFile); err != nil {
		return fmt.Errorf("secret_file: %w", err)
	}
	return r.Validate()
}

// OpenArchive returns the archive at url, with the configuration's endpoint and keys.
func OpenArchive(c Config, url string) (archive.Store, error) {
	var p problems
	a := c.Archive
	if a.URL = url; strings.HasPrefix(url, "file:") {
		a = archiveConfig{URL: url}
	}
	if a.mistake != "" {
		return nil, errors.New(a.mistake)
	}
	if p.archive(a); len(p) > 0 {
		return nil, errors.New(p[0].key + ": " + p[0].text)
	}
	secret, err := readSecret(a.Secret, a.SecretFile)
	if err != nil {
		return nil, fmt.Errorf("archive.secret_file: %w", err)
	}
	return archive.Open(archive.Location{URL: url, Endpoint: a.Endpoint, Region: a.Region, AccessKey: a.AccessKey, Secret: secret, Role: a.RoleARN, TokenFile: a.TokenFile})
}

// ArchiveSettings reads the archive's secret. The records that wait get a quarter of the ledger.
func ArchiveSettings(c Config) archive.Settings {
	const mostWaiting = 16 << 20
	s := archive.Settings{URL: c.Archive.URL, MaxBytes: int(min(c.Ledger.MaxSize.Bytes/4, mostWaiting)), Host: c.Host, DryRun: c.DryRun}
	if s.URL == "" && c.Archive.mistake == "" {
		return s
	}
	if store, err := OpenArchive(c, s.URL); err != nil {
		s.Problem = plaintext.Cause(err.Error())
	} else {
		s.Store = store
	}
	if archive.CheckURL(s.URL) != nil {
		s.URL = "(not valid)" // keys may have been written into it
	}
	return s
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
