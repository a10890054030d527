package alert

// This file has the formats that people read: Slack, Discord and Zulip.

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/crater-sidecar/crater-sidecar/internal/describe"
	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

// mentions breaks every chat's way of calling people with a zero-width space,
// which also holds where a bridge copies the text elsewhere. Other at signs,
// as in an image's digest, stay fit for pasting.
var mentions = strings.NewReplacer(
	"@*", "@\u200b*", "@_", "@\u200b_", "@all", "@\u200ball", "@everyone", "@\u200beveryone",
	"@here", "@\u200bhere", "@channel", "@\u200bchannel", "<@", "<@\u200b", "<!", "<\u200b!",
)

func defuse(text string) string { return mentions.Replace(text) }

// chatText returns the brief message escaped, in at most limit bytes, which is within the
// limit however a service counts characters. It shortens the longest lines
// before escaping them, so no escape is split and the next step is never lost.
func chatText(in incident.Incident, escape *strings.Replacer, limit int) string {
	all := describe.Brief(in)
	for width := describe.MaxLine; ; width = width * 7 / 8 {
		for i, line := range all {
			all[i] = plaintext.Clip(line, width)
		}
		text := escape.Replace(defuse(strings.Join(all, "\n")))
		if len(text) <= limit {
			return text
		}
	}
}

const slackLimit = 4000

// slackEscape disarms <!channel>, <@user> and <url|label>.
var slackEscape = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// slackMessage sends its switches as false: Slack has no escape for its markup,
// and must not fetch a link that a log quotes.
type slackMessage struct {
	Text        string `json:"text"`
	Markup      bool   `json:"mrkdwn"`
	UnfurlLinks bool   `json:"unfurl_links"`
	UnfurlMedia bool   `json:"unfurl_media"`
}

func renderSlack(r Receiver, m Message, _ time.Time) (request, error) {
	return jsonRequest(r.URL, slackMessage{Text: chatText(m.Event.Data, slackEscape, slackLimit)})
}

const (
	discordLimit          = 2000
	discordSuppressEmbeds = 1 << 2
)

var discordEscape = strings.NewReplacer(
	`\`, `\\`, "*", `\*`, "_", `\_`, "~", `\~`, "`", "\\`", "|", `\|`,
	"<", `\<`, ">", `\>`, "[", `\[`, "]", `\]`, "#", `\#`,
)

type discordMessage struct {
	Content         string `json:"content"`
	AllowedMentions struct {
		// Parse is sent as an empty list, which allows no mention at all.
		Parse [0]string `json:"parse"`
	} `json:"allowed_mentions"`
	Flags int `json:"flags"`
}

func renderDiscord(r Receiver, m Message, _ time.Time) (request, error) {
	u, err := parseURL(r.URL)
	if err != nil {
		return request{}, err
	}
	// Without wait, Discord reports success for a message that it then drops.
	query := u.Query()
	query.Set("wait", "true")
	u.RawQuery = query.Encode()
	return jsonRequest(u.String(), discordMessage{
		Content: chatText(m.Event.Data, discordEscape, discordLimit),
		Flags:   discordSuppressEmbeds,
	})
}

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
