package alert

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/describe"
)

const (
	zulipLimit      = 10_000
	zulipTopicLimit = 60
	// Zulip's markup has no escape character, so the text goes in a code block.
	zulipOpen, zulipClose = "```text\n", "\n```"
)

var zulipEscape = strings.NewReplacer("```", "'''")

func renderZulip(r Receiver, m Message, _ time.Time) (request, error) {
	address, err := endpoint(r.URL, "/api/v1/messages")
	if err != nil {
		return request{}, err
	}
	topic := []rune(cmp.Or(describe.OneLine(r.Topic), describe.OneLine(m.Event.Data.Host), "crater-sidecar"))
	text := chatText(m.Event.Data, zulipEscape, zulipLimit-len(zulipOpen+zulipClose))
	form := url.Values{
		"type":    {"stream"}, // the older name for "channel", which every version accepts
		"to":      {r.Channel},
		"topic":   {string(topic[:min(len(topic), zulipTopicLimit)])},
		"content": {zulipOpen + text + zulipClose},
	}
	req := request{
		url:    address,
		header: http.Header{"Content-Type": {"application/x-www-form-urlencoded"}},
		body:   []byte(form.Encode()),
	}
	req.setBasicAuth(r.User, r.Secret)
	return req, nil
}
