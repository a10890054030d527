package alert

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

func TestNoErrorOrLogHoldsAURLOrSecret(t *testing.T) {
	const secret = "hunter2"
	serve := func(handler http.HandlerFunc) string {
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		return server.URL
	}
	raw := func(answer string) string {
		return serve(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				fmt.Fprint(conn, answer)
				conn.Close()
			}
		})
	}
	untrusted := httptest.NewUnstartedServer(status(http.StatusOK))
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	elsewhere := serve(func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") })

	for want, base := range map[string]string{
		"HTTP 500": serve(func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, fmt.Sprint(r.URL, r.Header), http.StatusInternalServerError)
		}),
		"redirects are not":  serve(http.RedirectHandler(elsewhere+"/"+secret, http.StatusTemporaryRedirect).ServeHTTP),
		"HTTP 404 Not Found": raw("HTTP/1.1 404 " + secret + "\r\n\r\n"),
		"the request failed": raw(secret + "\r\n\r\n"),
		"hung up":            raw(""),
		"certificate":        untrusted.URL,
		"does not speak TLS": strings.Replace(serve(status(http.StatusOK)), "http:", "https:", 1),
		"not a web address":  "http://[" + secret,
	} {
		for format := range protocols {
			r := Receiver{Name: "ops", Format: format, URL: base + "/" + secret + "?key=" + secret, Secret: secret}
			err := Send(t.Context(), r, opened("a"))
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Fatalf("%s: got %v, want an error with %q", format, err, want)
			}
			h := newHarness(r).start(t)
			messages := h.tell(opened("a"))
			rigtest.Eventually(t, "a failure", func() bool { return h.Health()[0].Failed > 0 })
			h.log.Info("settings", "receiver", r)
			health := h.Health()
			h.SetReceivers(nil)
			h.stop()
			said := fmt.Sprintf("%v %+v %+v %+v %s", err, r, health, messages, h.logged())
			if strings.Contains(said, secret) || strings.Contains(said, "127.0.0.1") {
				t.Errorf("%s, %s: leaked in %s", format, want, said)
			}
		}
	}
}

func TestRetryAfter(t *testing.T) {
	for _, c := range []struct {
		header, body string
		want         time.Duration
	}{
		{"", "busy", 0},
		{"7", "", 7 * time.Second},
		{"-7", "", 0},
		{"NaN", "", 0},
		{"1e300", "", time.Hour},
		{onset.Add(time.Minute).Format(http.TimeFormat), "", time.Minute},
		{onset.Add(-time.Minute).Format(http.TimeFormat), "", 0},
		{"1", `{"retry_after": 2.5}`, 2500 * time.Millisecond},
		{"", `{"retry-after": 0.25}`, 250 * time.Millisecond},
	} {
		if got := retryAfter(c.header, []byte(c.body), onset); got != c.want {
			t.Errorf("header %q and body %q: %v, want %v", c.header, c.body, got, c.want)
		}
	}
}
