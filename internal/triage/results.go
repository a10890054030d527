package triage

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

// results holds what crater recorded for each crate, by a hash of its Page. The zero one knows nothing.
type results struct {
	seed    maphash.Seed
	byCrate map[uint64]recorded
	// words holds each different category and result once.
	words []string
	// regressed holds the crates of that category whose logs have not been seen.
	regressed map[uint64]member
}

// recorded has indexes into words.
type recorded struct{ comparison, start, end uint8 }

// read takes results.json one crate at a time, since it has hundreds of megabytes.
func (r *results) read(text io.Reader) error {
	*r = results{seed: maphash.MakeSeed(), byCrate: map[uint64]recorded{}, words: []string{""}, regressed: map[uint64]member{}}
	decoder := json.NewDecoder(text)
	for _, want := range []json.Token{json.Delim('{'), "crates", json.Delim('[')} {
		if token, err := decoder.Token(); err != nil || token != want {
			return errors.New(`it does not start like crater's, with {"crates":[`)
		}
	}
	for decoder.More() {
		var crate struct {
			Res  string `json:"res"`
			Runs [2]struct {
				Res string `json:"res"`
				Log string `json:"log"`
			} `json:"runs"`
		}
		if err := decoder.Decode(&crate); err != nil {
			return fmt.Errorf("it is cut off or damaged: %w", err)
		}
		m, ok := memberOf("", cmp.Or(crate.Runs[0].Log, crate.Runs[1].Log)+"/log.txt")
		if !ok {
			continue
		}
		key := maphash.String(r.seed, m.Page)
		if r.byCrate[key] = (recorded{r.word(crate.Res), r.word(crate.Runs[0].Res), r.word(crate.Runs[1].Res)}); Comparison(crate.Res) == Regressed {
			r.regressed[key] = m
		}
	}
	if _, err := decoder.Token(); err != nil {
		return fmt.Errorf("it is cut off or damaged: %w", err)
	}
	return nil
}

// word leaves out the error codes and dependencies in a result, which the log has too.
func (r *results) word(text string) uint8 {
	text, _, _ = strings.Cut(text, "(")
	i := slices.Index(r.words, text)
	if i < 0 && len(r.words) <= math.MaxUint8 {
		i, r.words = len(r.words), append(r.words, plaintext.Line(text))
	}
	return uint8(max(i, 0))
}

// complete adds what crater recorded to a pair.
func (r *results) complete(p *pair) {
	if r.byCrate == nil {
		return
	}
	key := maphash.String(r.seed, p.Page)
	found := r.byCrate[key]
	delete(r.regressed, key)
	if c := Comparison(r.words[found.comparison]); slices.Contains(comparisons, c) {
		p.Comparison = cmp.Or(p.Comparison, c)
	}
	if p.Start != nil {
		p.Start.Recorded = r.words[found.start]
	}
	if p.End != nil {
		p.End.Recorded = r.words[found.end]
	}
}

// withoutLogs lists the regressed crates that complete has not had.
func (r *results) withoutLogs() []member {
	return slices.SortedFunc(maps.Values(r.regressed), func(a, b member) int { return cmp.Compare(a.Page, b.Page) })
}
