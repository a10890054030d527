package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// BucketName is that of the one bucket that a Bucket serves.
const BucketName = "records"

// BucketRight is what a key may do. Its name is also its access key.
type BucketRight string

// The keys of a Bucket. BucketSecret is the secret of each.
const (
	MayWrite BucketRight = "writer"
	MayRead  BucketRight = "reader"
	mayAll   BucketRight = "admin"

	BucketSecret = "bucket-s3cret"
)

const bucketKeys = `{"identities": [
	{"name": "writer", "actions": ["Write"], "credentials": [{"accessKey": "writer", "secretKey": "%[1]s"}]},
	{"name": "reader", "actions": ["Read", "List"], "credentials": [{"accessKey": "reader", "secretKey": "%[1]s"}]},
	{"name": "admin", "actions": ["Admin"], "credentials": [{"accessKey": "admin", "secretKey": "%[1]s"}]}
]}`

// Bucket is a real S3 server, SeaweedFS, in a network of its own. Only Endpoint, on
// loopback, leads to it.
type Bucket struct {
	Endpoint string

	scratch *Scratch
	ns      netns
	server  *process
	out     Buffer
	proxy   *httptest.Server
	client  *minio.Client
	down    atomic.Bool
}

// NewBucket starts the server, and waits until it takes a write.
func NewBucket(ctx context.Context) (_ *Bucket, err error) {
	if err := errors.Join(Need("weed"), NeedRoot()); err != nil {
		return nil, err
	}
	b := &Bucket{}
	defer func() {
		if err != nil {
			err = errors.Join(err, b.Close())
		}
	}()
	if b.scratch, err = NewScratch(); err != nil {
		return nil, err
	}
	if b.ns, err = newNetns(); err != nil {
		return nil, err
	}
	if err = writeText(b.scratch.Path("keys.json"), fmt.Sprintf(bucketKeys, BucketSecret)); err != nil {
		return nil, err
	}
	cmd := exec.Command("weed", "-logtostderr", "server", "-ip=127.0.0.1", "-dir="+b.scratch.Path(), "-s3", "-s3.config="+b.scratch.Path("keys.json"),
		"-filer.localSocket="+b.scratch.Path("filer.sock"), "-s3.localSocket="+b.scratch.Path("s3.sock"),
		"-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=10MiB")
	cmd.Dir, cmd.Env = b.scratch.Path(), []string{"HOME=" + b.scratch.Path(), "TMPDIR=" + b.scratch.Path()}
	if b.server, err = startProcess(cmd, &b.out, b.ns); err != nil {
		return nil, err
	}
	b.proxy = httptest.NewServer(b.forwarder())
	b.Endpoint = b.proxy.URL
	keys := credentials.NewStaticV4(string(mayAll), BucketSecret, "")
	if b.client, err = minio.New(b.proxy.Listener.Addr().String(), &minio.Options{Creds: keys, Region: "us-east-1", MaxRetries: 1}); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	if Poll(ctx, func() bool {
		_ = b.client.MakeBucket(ctx, BucketName, minio.MakeBucketOptions{}) // the write shows whether it is there
		err = b.Put(ctx, "ready", "yes")
		return err == nil || !b.server.running()
	}) != nil || err != nil {
		return nil, fmt.Errorf("the S3 server did not get ready: %w\n%s", err, b.out.String())
	}
	return b, nil
}

func (b *Bucket) forwarder() http.Handler {
	const s3 = "127.0.0.1:8333"
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: s3})
			r.Out.Host = r.In.Host // which is signed
		},
		Transport: &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true, DialContext: func(context.Context, string, string) (conn net.Conn, err error) {
			err = b.ns.do(func() (err error) {
				conn, err = net.Dial("tcp", s3)
				return err
			})
			return conn, err
		}},
		ErrorLog:     log.New(io.Discard, "", 0),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if b.down.Load() {
			panic(http.ErrAbortHandler) // net/http's way to drop the connection
		}
		proxy.ServeHTTP(w, r)
	})
}

// SetDown makes Endpoint drop every connection, or stop doing so.
func (b *Bucket) SetDown(down bool) { b.down.Store(down) }

// Put stores a file. It tries a few times, since the server fails a write while it adds a volume.
func (b *Bucket) Put(ctx context.Context, name, body string) (err error) {
	options := minio.PutObjectOptions{ContentType: "application/gzip", DisableContentSha256: true}
	for range 5 {
		_, err = b.client.PutObject(ctx, BucketName, name, strings.NewReader(body), int64(len(body)), options)
		if err == nil || Sleep(ctx, 200*time.Millisecond) != nil {
			break
		}
	}
	return err
}

// Config returns the [archive] table for a prefix of the bucket.
func (b *Bucket) Config(prefix string, right BucketRight) string {
	return fmt.Sprintf("\n[archive]\nurl = %q\nendpoint = %q\naccess_key = %q\nsecret = %q\n", "s3://"+BucketName+"/"+prefix, b.Endpoint, right, BucketSecret)
}

// Close stops the server and removes its files.
func (b *Bucket) Close() error {
	if b.proxy != nil {
		b.proxy.CloseClientConnections()
		b.proxy.Close()
	}
	b.server.stop(syscall.SIGKILL, time.Minute)
	if b.ns != nil {
		close(b.ns)
		b.ns = nil
	}
	if b.scratch == nil {
		return nil
	}
	return b.scratch.Close()
}
