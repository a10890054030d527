package alert

import (
	"strings"
	"time"
)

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
