package archive

import (
	"context"
	"errors"
	"io"
	"net/url"
	"path/filepath"
	"strings"
)

// Location is where an archive is, and the keys to it. Printing one shows no secret.
type Location struct {
	URL string
	// Endpoint and Region default to those of AWS's variables, and then to AWS's own.
	Endpoint, Region string
	// Role is taken for a short time, with the web identity token in TokenFile. See keysFor.
	AccessKey, Secret, Role, TokenFile string
}

func (l Location) String() string { return l.URL }

// Store holds an archive's files. Their names are relative to it, with slashes.
type Store interface {
	// put makes a file appear whole or not at all.
	put(ctx context.Context, name string, body []byte) error
	// list may leave out the names that sort before from, or start with it.
	list(ctx context.Context, from string, visit func(name string)) error
	open(ctx context.Context, name string) (io.ReadCloser, error)
}

var errBadURL = errors.New(`is not an archive's address: write one like "s3://BUCKET/PREFIX", "gs://BUCKET/PREFIX" or "file:///DIR"`)

// CheckURL returns an error to follow the name of a setting. It never repeats the URL,
// into which keys may have been written.
func CheckURL(raw string) error {
	_, err := parseURL(raw)
	return err
}

func parseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	switch {
	case err != nil:
		return nil, errBadURL
	case u.User != nil || u.RawQuery != "":
		return nil, errors.New("holds keys or options: give those as archive.access_key, secret_file, endpoint and region")
	case u.Scheme == "file" && u.Host == "" && filepath.IsAbs(u.Path), (u.Scheme == "s3" || u.Scheme == "gs") && u.Host != "":
		return u, nil
	}
	return nil, errBadURL
}

// Open makes no connection, and touches no file of the archive.
func Open(l Location) (Store, error) {
	u, err := parseURL(l.URL)
	if err != nil {
		return nil, errors.New("the url " + err.Error())
	}
	if u.Scheme == "file" {
		return folder{filepath.Clean(u.Path), make(chan struct{}, 1)}, nil
	}
	return newBucket(l, u.Scheme == "gs", u.Host, strings.Trim(u.Path, "/"))
}

// refusal is a failure that no retry mends until somebody changes a setting or a right.
type refusal string

func (r refusal) Error() string { return string(r) }

func isRefusal(err error) bool {
	_, ok := errors.AsType[refusal](err)
	return ok
}
