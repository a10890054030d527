package parse

// When crater cannot download a crate from the registry, it fails both jobs and
// tells only the server why. On a full workspace most crates end that way. All
// that the stream shows is a download that no task follows.

import (
	"github.com/crater-sidecar/crater-sidecar/internal/crater"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/classify"
	"github.com/crater-sidecar/crater-sidecar/watcher/internal/logline"
)

// downloadTicks is how long a task may take to follow, when its worker takes no next crate.
const downloadTicks = 5 * quietTicks

func (s *stream) noteDownload(p *Parser, line *classify.Line) {
	if !p.live() || !logline.HasPrefix(line.Text, "fetching crate ") {
		return
	}
	crate, _ := fetchStart(line.Text)
	if w := s.byCrate(crate); w != nil && w.Job.Toolchain == "" {
		w.Download = &classify.Explanation{
			Cause: crater.CauseDiskFull, Rank: classify.RankGuess, Area: crater.AreaWorkspace, Guessed: true, At: p.now(),
			Evidence: []crater.Evidence{line.Evidence()},
		}
		w.Job.TicksLeft = downloadTicks
	}
}

// guessDownloadFailed fails a job whose download no task has followed.
func (w *assignment) guessDownloadFailed() {
	if now := &w.Job.Current; w.Download != nil && !now.Failed() {
		*now = classify.Attempt{Explanations: []classify.Explanation{*w.Download}}
	}
}
