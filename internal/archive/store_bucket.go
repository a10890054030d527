package archive

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	awsEndpoint    = "https://s3.amazonaws.com"
	googleEndpoint = "https://storage.googleapis.com"
	answerLimit    = 20 * time.Second
)

// bucket is an archive in S3, or in anything that speaks it.
type bucket struct {
	client *minio.Client
	name   string
	// prefix is empty, or ends in a slash.
	prefix string
}

// CheckEndpoint returns an error to follow the name of a setting.
func CheckEndpoint(raw string) error {
	_, err := parseEndpoint(raw)
	return err
}

func parseEndpoint(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Host == "" || u.User != nil || strings.Trim(u.Path, "/") != "" || (u.Scheme != "http" && u.Scheme != "https") {
		return nil, errors.New(`is not a server's address: write one like "https://s3.example.org", with no bucket`)
	}
	return u, nil
}

func newBucket(l Location, google bool, name, prefix string) (*bucket, error) {
	usual := cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), awsEndpoint)
	if google {
		usual = googleEndpoint
	}
	endpoint, err := parseEndpoint(cmp.Or(l.Endpoint, usual))
	if err != nil {
		return nil, fmt.Errorf("the endpoint %w", err)
	}
	// With no region the library would ask for it, which takes a right that a host need not have.
	region := cmp.Or(l.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"), "us-east-1")
	keys, err := keysFor(l, region)
	if err != nil {
		return nil, err
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds: keys, Secure: endpoint.Scheme == "https", MaxRetries: 1, Region: region,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: fetchers, IdleConnTimeout: 5 * time.Second, ResponseHeaderTimeout: answerLimit, DisableCompression: true},
	})
	if prefix != "" {
		prefix += "/"
	}
	return &bucket{client: client, name: name, prefix: prefix}, err
}

func (b *bucket) put(ctx context.Context, name string, body []byte) error {
	_, err := b.client.PutObject(ctx, b.name, b.prefix+name, bytes.NewReader(body), int64(len(body)), minio.PutObjectOptions{
		ContentType: "application/gzip", SendContentMd5: true, DisableMultipart: true, DisableContentSha256: true,
	})
	return b.explain(err, "write to")
}

func (b *bucket) list(ctx context.Context, from string, visit func(string)) error {
	opts := minio.ListObjectsOptions{Prefix: b.prefix, Recursive: true}
	if from != "" && b.startsWithADay(ctx) {
		opts.StartAfter = b.prefix + from
	}
	for object := range b.client.ListObjectsIter(ctx, b.name, opts) {
		if object.Err != nil {
			return b.explain(object.Err, "list")
		}
		visit(strings.TrimPrefix(object.Key, b.prefix))
	}
	return ctx.Err()
}

// startsWithADay is false for a prefix above or inside an archive, whose names are not in the order of days.
func (b *bucket) startsWithADay(ctx context.Context) bool {
	for first := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix, Recursive: true, MaxKeys: 1}) {
		return strings.HasPrefix(first.Key, b.prefix+dateKey)
	}
	return false
}

func (b *bucket) open(ctx context.Context, name string) (io.ReadCloser, error) {
	body, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
	return body, b.explain(err, "read")
}

// explain quotes only the code of an answer, whose text may echo the request.
func (b *bucket) explain(err error, verb string) error {
	if denial, ok := errors.AsType[credentials.ErrorResponse](err); ok {
		return fmt.Errorf("the role was refused (%s): check archive.role_arn, and that its token is fresh", denial.STSError.Code)
	}
	answer, ok := errors.AsType[minio.ErrorResponse](err)
	switch {
	case !ok && err != nil && strings.Contains(err.Error(), "Connection closed by foreign host"): // the library's words for EOF
		return errors.New("the bucket's server hung up without an answer")
	case !ok:
		return err
	case answer.Code == minio.NoSuchBucket:
		return refusal("there is no bucket named " + b.name)
	case answer.StatusCode == http.StatusMovedPermanently, answer.Code == "AuthorizationHeaderMalformed":
		return refusal("the bucket is in another region: set archive.region to " + cmp.Or(answer.Region, "its own"))
	case answer.StatusCode == http.StatusForbidden, answer.StatusCode == http.StatusUnauthorized:
		return refusal(fmt.Sprintf("not allowed to %s the bucket %s (%s): check the keys and their rights", verb, b.name, answer.Code))
	}
	return fmt.Errorf("the bucket's server answered HTTP %d (%s)", answer.StatusCode, answer.Code)
}
