package archive

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/crater-sidecar/crater-sidecar/internal/pause"
)

const (
	// fetchers is how many files are read at once.
	fetchers = 16
	// maxText bounds what one file may unpack to. A daemon writes a sixteenth of it.
	maxText    = 16 * maxFile
	fetchTries = 3
	fetchLimit = time.Minute
	// maxMisses is how many files in a row may fail to be fetched before the rest are given up.
	maxMisses = 2 * fetchers
)

// ErrEmpty reports a place with no file of an archive.
var ErrEmpty = errors.New("no file of an archive is there")

// Query says which files to read. A zero field picks all.
type Query struct {
	Host string
	// Since leaves out the days before it. What is read may still be older.
	Since time.Time
	// Skipped hears of each file that is damaged or cannot be fetched.
	Skipped func(name string, why error)
}

// Read visits each host, in the order of their names. It holds one host's records at a time.
func Read(ctx context.Context, store Store, q Query, visit func(Host) error) error {
	byHost, err := listFiles(ctx, store, q)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	folders := slices.Sorted(maps.Keys(byHost))
	var names []string
	for _, host := range folders {
		names = append(names, byHost[host]...)
	}
	files, misses := fetchInOrder(ctx, store, names), 0
	for _, host := range folders {
		// A folder has one host, unless the files were moved.
		hosts := map[string]*hostRecords{}
		for _, name := range byHost[host] {
			f := <-<-files
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if misses++; f.arrived {
				misses = 0
			} else if misses == maxMisses {
				return fmt.Errorf("%d files in a row could not be fetched: %w", misses, f.err)
			}
			if f.err != nil {
				q.Skipped(name, f.err)
			}
			for _, r := range f.records {
				if hosts[r.Host] == nil {
					hosts[r.Host] = newHostRecords()
				}
				hosts[r.Host].add(r)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(hosts)) {
			if q.Host != "" && name != q.Host {
				continue
			}
			if err := visit(hosts[name].host(name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// listFiles returns the names that are worth reading, by their host's folder.
func listFiles(ctx context.Context, store Store, q Query) (map[string][]string, error) {
	byHost, heartbeats := map[string][]string{}, map[[2]string]string{}
	firstDay, dayBefore, found := "", "", false
	if !q.Since.IsZero() {
		firstDay = dateKey + q.Since.UTC().Format(time.DateOnly)
		dayBefore = dateKey + q.Since.UTC().AddDate(0, 0, -1).Format(time.DateOnly) // some servers skip all of the folder that is named
	}
	err := store.list(ctx, dayBefore, func(name string) {
		if name != "" && !strings.HasSuffix(name, suffix) {
			return
		}
		found = true
		switch host, day := partition(name, hostKey), partition(name, dateKey); {
		case day != "" && dateKey+day < firstDay, host != "" && q.Host != "" && host != url.PathEscape(q.Host):
		case strings.HasSuffix(name, heartbeatSuffix):
			key := [2]string{host, instanceOf(name)}
			heartbeats[key] = max(heartbeats[key], name)
		default:
			byHost[host] = append(byHost[host], name)
		}
	})
	for key, name := range heartbeats {
		byHost[key[0]] = append(byHost[key[0]], name)
	}
	if err == nil && !found && firstDay == "" {
		err = ErrEmpty
	}
	return byHost, err
}

type fetched struct {
	records []record
	err     error
	// arrived tells a damaged file from one that could not be fetched.
	arrived bool
}

// fetchInOrder gives one channel for each name, and stays a few files ahead. Once ctx has
// ended, the rest fail at once.
func fetchInOrder(ctx context.Context, store Store, names []string) <-chan chan fetched {
	files := make(chan chan fetched, fetchers)
	go func() {
		for _, name := range names {
			result := make(chan fetched, 1)
			go func() { result <- fetch(ctx, store, name) }()
			select {
			case files <- result:
			case <-ctx.Done():
				select { // the reader may be waiting
				case files <- result:
				default:
				}
				return
			}
		}
	}()
	return files
}

func fetch(ctx context.Context, store Store, name string) (f fetched) {
	var packed []byte
	for try := range fetchTries {
		packed, f.err = download(ctx, store, name)
		if f.err == nil || isRefusal(f.err) || !pause.For(ctx, time.Duration(try)*time.Second/4) {
			break
		}
	}
	if f.arrived = f.err == nil; f.arrived {
		f.records, f.err = decodeFile(packed)
	}
	return f
}

func download(ctx context.Context, store Store, name string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchLimit)
	defer cancel()
	body, err := store.open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(io.LimitReader(body, maxText))
}

// decodeFile returns nothing of a damaged file, whose checksum comes only at its end.
func decodeFile(packed []byte) (records []record, err error) {
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, errors.New("it is damaged: it is not gzip data")
	}
	text, err := io.ReadAll(io.LimitReader(unpacked, maxText+1))
	if err != nil || len(text) > maxText {
		return nil, errors.New("it is damaged: it is cut off, corrupt or too large")
	}
	n := 0
	for line := range bytes.Lines(text) {
		var r record
		err := json.Unmarshal(line, &r)
		switch n++; {
		case r.Version > formatVersion:
			return nil, fmt.Errorf("it has format %d, and this crater-sidecar knows up to %d: upgrade it", r.Version, formatVersion)
		case len(bytes.TrimSpace(line)) == 0:
		case err != nil || r.Version < 1:
			return nil, fmt.Errorf("it is damaged: line %d is not a record", n)
		default:
			records = append(records, r)
		}
	}
	return records, nil
}
