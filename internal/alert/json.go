package alert

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"strconv"
	"strings"
	"time"
)

// renderJSON follows Standard Webhooks: the same id and body on every try,
// with a fresh timestamp and signature.
func renderJSON(r Receiver, m Message, now time.Time) (request, error) {
	req, err := jsonRequest(r.URL, m.Event)
	if err != nil {
		return request{}, err
	}
	timestamp := strconv.FormatInt(now.Unix(), 10)
	req.header.Set("Webhook-Id", m.ID)
	req.header.Set("Webhook-Timestamp", timestamp)
	if r.Secret == "" {
		return req, nil
	}
	key, err := signingKey(r.Secret)
	if err != nil {
		return request{}, err
	}
	req.header.Set("Webhook-Signature", sign(key, m.ID, timestamp, req.body))
	return req, nil
}

// signingKey decodes the standard's "whsec_" form. Any other secret is the key
// as it stands.
func signingKey(secret string) ([]byte, error) {
	encoded, ok := strings.CutPrefix(secret, "whsec_")
	if !ok {
		return []byte(secret), nil
	}
	key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
	if err != nil || len(key) == 0 {
		return nil, errors.New(`the secret starts with "whsec_" but the rest is not base64: copy it again`)
	}
	return key, nil
}

func sign(key []byte, id, timestamp string, body []byte) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(id + "." + timestamp + "."))
	mac.Write(body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}
