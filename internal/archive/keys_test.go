package archive

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

// identityServer is an STS and a bucket. Its credentials are named after the token, and expire at once.
type identityServer struct {
	mu     sync.Mutex
	signed []string
}

func (s *identityServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch token := r.PostFormValue("WebIdentityToken"); {
	case r.Method == http.MethodPut:
		s.signed = append(s.signed, r.Header.Get("X-Amz-Security-Token"))
	case r.PostFormValue("RoleArn") != "arn:aws:iam::1:role/agent" || !strings.HasPrefix(token, "good"):
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(w, `<ErrorResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><Error><Code>ExpiredTokenException</Code><Message>%s</Message></Error></ErrorResponse>`, token)
	default:
		fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><AssumeRoleWithWebIdentityResult><Credentials>
			<AccessKeyId>a</AccessKeyId><SecretAccessKey>b</SecretAccessKey><SessionToken>of-%s</SessionToken><Expiration>%s</Expiration>
			</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`, token, time.Now().Add(-time.Second).UTC().Format(time.RFC3339))
	}
}

func TestARoleIsTakenWithTheTokenAsItNowIs(t *testing.T) {
	for _, fromVariables := range []bool{false, true} {
		handler, file := &identityServer{}, filepath.Join(t.TempDir(), "token")
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		t.Setenv("AWS_ENDPOINT_URL_STS", server.URL)
		t.Setenv("AWS_ACCESS_KEY_ID", "")
		l := Location{URL: "s3://records", Endpoint: server.URL, Role: "arn:aws:iam::1:role/agent", TokenFile: file}
		if fromVariables {
			t.Setenv("AWS_ROLE_ARN", l.Role)
			t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", file)
			l.Role, l.TokenFile = "", ""
		}
		store, err := Open(l)
		rigtest.Check(t, err)
		if err := store.put(t.Context(), "a", nil); err == nil || !strings.Contains(err.Error(), "the identity token cannot be read") {
			t.Errorf("with no token: %v", err)
		}
		for _, token := range []string{"good1\n", "stale-secret", "good2"} {
			rigtest.Check(t, os.WriteFile(file, []byte(token), 0o600))
			err := store.put(t.Context(), "a", nil)
			if text := fmt.Sprint(err); token == "stale-secret" != strings.Contains(text, "ExpiredTokenException") || strings.Contains(text, "secret") {
				t.Errorf("with %q: %v", token, err)
			}
		}
		if !slices.Equal(handler.signed, []string{"of-good1", "of-good2"}) {
			t.Errorf("the writes were signed with %q", handler.signed)
		}
	}
}

func TestTheSyncedTokenGoesToNoOtherServer(t *testing.T) {
	const own = "http://127.0.0.1:1"
	for c, want := range map[[2]string]string{{own, "token"}: own, {own, ""}: "", {"https://s3.us-west-1.amazonaws.com", "token"}: ""} {
		if got := ownSTS(Location{Endpoint: c[0]}, c[1]); got != want {
			t.Errorf("%q: got %q", c, got)
		}
	}
}
