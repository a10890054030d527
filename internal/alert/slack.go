package alert

import (
	"strings"
	"time"
)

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
