package watcher

// When crater cannot download a crate from the registry, it fails both jobs and
// tells only the server why. On a full workspace most crates end that way. All
// that the stream shows is a worker that takes its next crate with no task between.

import "github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"

func (m *stream) noteDownload(p *parser, s *sighting) {
	if !p.live() || !has(s.Text, "fetching crate ") {
		return
	}
	crate, _ := fetchStart(s.Text)
	if w := m.byCrate(crate); w != nil && w.Trial.Toolchain == "" {
		w.Download = &clue{
			Cause: CauseDiskFull, Rank: rankGuess, Area: AreaWorkspace, Guessed: true, At: p.now(),
			Evidence: []Evidence{{s.Line, logline.Excerpt(s.Text, 0, maxExcerpt)}},
		}
	}
}

// suspectDownload is for a slot whose worker moves on.
func (w *slot) suspectDownload() {
	if now := &w.Trial.Now; w.Download != nil && !now.failed() {
		*now = attempt{Clues: []clue{*w.Download}}
	}
}
