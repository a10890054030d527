package alert

import (
	"strings"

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
