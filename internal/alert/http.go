package alert

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
)

const (
	requestTimeout = 10 * time.Second
	maxRetryAfter  = time.Hour
	maxAnswer      = 16 << 10
)

// request is one POST. Its url and header are secret.
type request struct {
	url    string
	header http.Header
	body   []byte
}

type payload interface {
	incident.Event | slackMessage | discordMessage | []promAlert
}

func encode[T payload](value T) ([]byte, error) {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(value); err != nil {
		return nil, &sendError{class: final, text: "the message cannot be encoded: " + err.Error()}
	}
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), nil
}

func jsonRequest[T payload](address string, value T) (request, error) {
	body, err := encode(value)
	return request{url: address, header: http.Header{"Content-Type": {"application/json"}}, body: body}, err
}

func (r request) setBasicAuth(user, password string) {
	r.header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
}

const notWeb = "is not a web address: write one that starts with https:// or http://"

// CheckURL returns an error to follow the name of a setting. It never repeats
// the URL, which is a secret for most receivers.
func CheckURL(raw string) error {
	if _, err := parseURL(raw); err != nil {
		return errors.New(notWeb)
	}
	return nil
}

// parseURL hides the parser's error, which quotes the URL.
func parseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return nil, errBadURL
	}
	return u, nil
}

// endpoint accepts a service's root as well as the full address of its API.
func endpoint(raw, path string) (string, error) {
	u, err := parseURL(raw)
	if err != nil {
		return "", err
	}
	u.Path = strings.TrimSuffix(strings.TrimRight(u.Path, "/"), path) + path
	return u.String(), nil
}

// class says whose fault a failure probably is, and so how long to keep trying.
type class int

const (
	outage   class = iota // the receiver is away or busy
	refused               // it answers with an error: its fault, the settings', or the message's
	rejected              // it calls this message malformed
	final                 // no retry can help
)

// sendError is a failed try. Its text is always this package's own: errors of
// net/http quote the URL, and an answer's body may echo anything sent.
type sendError struct {
	class      class
	text       string
	retryAfter time.Duration
	// status is zero if there was no answer.
	status int
}

func (e *sendError) Error() string { return e.text }

var errBadURL = &sendError{class: refused, text: "the url " + notWeb}

func newClient() *http.Client {
	return &http.Client{
		// Alerts are rare, so an idle connection would only cost memory and go stale.
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10},
		// A redirect would hand the secret to another server, or turn the POST into a GET.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func post(ctx context.Context, client *http.Client, r request) error {
	if _, err := parseURL(r.url); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url, bytes.NewReader(r.body))
	if err != nil {
		return errBadURL
	}
	req.Header = r.header
	req.Header.Set("User-Agent", "crater-sidecar")
	resp, err := client.Do(req)
	if err != nil {
		return &sendError{class: outage, text: failureText(err)}
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 == 2 {
		return nil
	}
	failure := statusError(resp.StatusCode)
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxAnswer)) // the status alone will do
	failure.retryAfter = retryAfter(resp.Header.Get("Retry-After"), body, time.Now())
	return failure
}

func failureText(err error) string {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "the receiver's name does not resolve"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "the receiver's TLS certificate is expired, untrusted or for another name"
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		return "no answer in time"
	}
	switch {
	case errors.Is(err, context.Canceled):
		return "stopped before an answer came"
	case errors.Is(err, http.ErrSchemeMismatch):
		return "the receiver does not speak TLS: check the url's scheme and port"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "the receiver hung up without an answer"
	}
	return "the request failed: check the url, the secret and any proxy"
}

func statusError(code int) *sendError {
	kind, advice := refused, ""
	switch code {
	case http.StatusRequestTimeout, http.StatusTooManyRequests,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		kind = outage
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge,
		http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity:
		kind, advice = rejected, ": check the format and, for Zulip, the channel"
	case http.StatusGone:
		kind, advice = final, ": replace or remove this receiver"
	case http.StatusUnauthorized, http.StatusForbidden:
		advice = ": check the url, user and secret"
	case http.StatusNotFound, http.StatusMethodNotAllowed:
		advice = ": check the url"
	}
	if code/100 == 3 {
		advice = ": redirects are not followed, so give the final url"
	}
	return &sendError{class: kind, status: code, text: strings.TrimSpace(fmt.Sprintf("HTTP %d %s", code, http.StatusText(code))) + advice}
}

// retryAfter returns the longest wait that an answer asks for. Discord and
// Zulip put theirs, with a fraction, in the body.
func retryAfter(header string, body []byte, now time.Time) time.Duration {
	var answer struct {
		Discord float64 `json:"retry_after"`
		Zulip   float64 `json:"retry-after"`
	}
	_ = json.Unmarshal(body, &answer) // most bodies say nothing of it
	seconds := max(answer.Discord, answer.Zulip, 0)
	if n, err := strconv.ParseFloat(header, 64); err == nil && n > seconds {
		seconds = n
	} else if at, err := http.ParseTime(header); err == nil {
		seconds = max(seconds, at.Sub(now).Seconds())
	}
	return time.Duration(min(seconds, maxRetryAfter.Seconds()) * float64(time.Second))
}
