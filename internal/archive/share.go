package archive

// A folder may be on a share that is mounted late, goes away or is swapped. Records wait
// while a share is known to be away. A first mount by hand cannot be foreseen, so whenever
// another folder turns up at the path, it is sent all that the ledger holds.

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/incident"
	"github.com/crater-sidecar/crater-sidecar/internal/plaintext"
)

// locateEvery is how often an idle outbox looks at its folder.
const locateEvery = 10 * time.Second

// fstab is replaced in tests.
var fstab = "/etc/fstab"

// place is the folder that was found at a path. Its JSON is a stored format.
type place struct {
	Path string `json:"path"`
	// Mount is the mount point that it is under, and ID tells it from any other folder.
	Mount string `json:"mount"`
	ID    string `json:"id"`
}

// History visits the incidents and jobs in the ledger, each as it stood at the call or later.
type History func(context.Context, func(incident.Incident) error, func(incident.Job) error) error

// findPlace makes the folder if it is missing, unless its share is away: one that fstab
// lists, or that the last place was on.
func findPlace(path string, last place) (place, error) {
	mounts := plannedMounts(path)
	if last.Path == path {
		mounts = append(mounts, last.Mount)
	}
	for _, mount := range mounts {
		if !isMountPoint(mount) {
			return place{}, fmt.Errorf("nothing is mounted at %s: mount the share, or change archive.url", mount)
		}
	}
	if err := os.MkdirAll(path, 0o755); err != nil {
		return place{}, err
	}
	var dir unix.Stat_t
	var fsys unix.Statfs_t
	mount, err := filepath.EvalSymlinks(path)
	if err == nil {
		err = unix.Stat(mount, &dir)
	}
	if err == nil {
		err = unix.Statfs(mount, &fsys)
	}
	for err == nil && !isMountPoint(mount) {
		mount = filepath.Dir(mount)
	}
	return place{Path: path, Mount: mount, ID: fmt.Sprint(fsys.Fsid.Val, dir.Dev, dir.Ino)}, err
}

// plannedMounts returns the mount points in fstab that are at or above path.
func plannedMounts(path string) (mounts []string) {
	text, _ := os.ReadFile(fstab) // a host need not have one
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0][0] != '#' {
			if mount := filepath.Clean(strings.ReplaceAll(fields[1], `\040`, " ")); strings.HasPrefix(path+"/", mount+"/") {
				mounts = append(mounts, mount)
			}
		}
	}
	return mounts
}

func isMountPoint(path string) bool {
	var dir, parent unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, 0, &dir) != nil || unix.Statx(unix.AT_FDCWD, path+"/..", 0, 0, &parent) != nil {
		return path == "/"
	}
	// Kernels before 5.8 lack the attribute.
	return path == "/" || dir.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 || dir.Dev_major != parent.Dev_major || dir.Dev_minor != parent.Dev_minor
}

// locate notes which folder the archive is now, if it is one. It fails while a share is away.
func (o *Outbox) locate(ctx context.Context) error {
	o.mu.Lock()
	f, isFolder := o.settings.Store.(folder)
	last := o.saved.Place
	o.mu.Unlock()
	if !isFolder {
		return nil
	}
	var found place
	err := f.do(ctx, func() (err error) {
		found, err = findPlace(f.path, last)
		return err
	})
	if err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if last = o.saved.Place; found.Path == last.Path && found.ID != last.ID {
		o.log.Warn("the archive's path leads to another folder now, so the ledger's records are sent again", "path", f.path)
		o.saved.Resend, o.unannounced = true, true
	}
	o.saved.Place = found
	return nil
}

// resend writes the ledger's records to the archive if that is due, and reports whether it
// has. They get the time at which it began, so that any later record of the same thing stands.
func (o *Outbox) resend(ctx context.Context) bool {
	o.mu.Lock()
	s, saved, from := o.settings, o.saved, o.stamp(time.Now(), record{})
	o.mu.Unlock()
	if !saved.Resend || s.Store == nil {
		return false
	}
	var lines [][]byte
	size := 0
	flush := func() (err error) {
		if len(lines) > 0 {
			err = putLines(ctx, s.Store, fileName(time.Now(), s.Host, saved.Instance, suffix), lines)
		}
		lines, size = nil, 0
		return err
	}
	add := func(records ...record) error {
		for _, r := range records {
			r.At, r.Host, r.Instance = from.At, from.Host, from.Instance
			line, _ := r.encode() // it was stored as JSON
			lines, size = append(lines, line), size+len(line)
		}
		if size < maxFile {
			return nil
		}
		return flush()
	}
	err := o.history(ctx, func(in incident.Incident) error { return add(incidentRecords(in)...) }, func(job incident.Job) error { return add(jobRecord(job)) })
	if err == nil {
		err = flush()
	}
	if err != nil {
		o.log.Debug("the ledger's records could not be sent again yet", "error", plaintext.Cause(err.Error()))
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.saved.Resend, o.unannounced = o.saved.Place != saved.Place, true
	return true
}
