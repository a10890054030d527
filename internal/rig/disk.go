package rig

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// FS is a kind of filesystem.
type FS string

// The filesystems a Disk can have.
const (
	Ext4  FS = "ext4"
	XFS   FS = "xfs"
	Tmpfs FS = "tmpfs"
)

// DiskOptions describes a Disk. The zero value is 64 MiB of ext4.
type DiskOptions struct {
	FS FS
	// Size includes the filesystem's own overhead. XFS is never made smaller
	// than the 300 MiB that mkfs.xfs demands.
	Size int64
	// Inodes is approximate on ext4, and on xfs rounds up to a whole percent of
	// the disk (about 6,000 inodes). Zero gives one for every 4 KiB.
	Inodes int64
	// HostDefaults makes ext4 as a real host does: 5% is kept for root, and
	// Inodes is ignored. Only the blocks that are written take room in the
	// temporary folder, so Size can be a real disk's.
	HostDefaults bool
}

// Disk is a real filesystem, by default with no blocks set aside for root.
type Disk struct {
	// Dir is the mount point.
	Dir string

	scratch   *Scratch
	mountArgs []string
	// keptByKernel is the part of Usage.Reserved that not even root can write.
	keptByKernel int64
}

// NewDisk makes and mounts a filesystem. It needs root.
func NewDisk(o DiskOptions) (*Disk, error) {
	if err := errors.Join(NeedRoot(), Need("mount", "umount")); err != nil {
		return nil, err
	}
	scratch, err := NewScratch()
	if err != nil {
		return nil, err
	}
	d := &Disk{Dir: scratch.Path("disk"), scratch: scratch}
	if err := d.mount(o); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Disk) mount(o DiskOptions) error {
	if err := os.Mkdir(d.Dir, 0o755); err != nil {
		return err
	}
	fs, size := cmp.Or(o.FS, Ext4), cmp.Or(o.Size, 64*MiB)
	if fs == XFS {
		size = max(size, 300*MiB)
	}
	inodes := cmp.Or(o.Inodes, size/(4*KiB))
	source, options := d.scratch.Path("image"), "loop"
	var keptForRoot int64
	var err error
	switch fs {
	case Tmpfs:
		source, options = "tmpfs", fmt.Sprintf("size=%d,nr_inodes=%d,mode=755", size, inodes)
	case Ext4:
		// The image is thrown away, so flushing it to the host's disk only costs time.
		options += ",nobarrier"
		args := []string{"-q", "-m0", "-b4096", "-N", strconv.FormatInt(inodes, 10)}
		if o.HostDefaults {
			// Zeroing the inode tables and a full-size journal would write gigabytes.
			options += ",noinit_itable"
			keptForRoot = size / 20
			args = []string{"-q", "-J", "size=64", "-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard"}
		}
		err = format(source, size, "mkfs.ext4", args...)
	case XFS:
		const inodeSize = 512
		percent := min(100, (inodes*inodeSize*100+size-1)/size)
		err = format(source, size, "mkfs.xfs", "-q", "-i", fmt.Sprintf("maxpct=%d", percent))
	default:
		err = fmt.Errorf("unknown filesystem %q", fs)
	}
	if err != nil {
		return err
	}
	d.mountArgs = []string{"-t", string(fs), "-o", options, source, d.Dir}
	if _, err := output(exec.Command("mount", d.mountArgs...)); err != nil {
		return fmt.Errorf("%w: cannot mount %s: %w", ErrUnavailable, fs, err)
	}
	empty, err := d.Usage()
	d.keptByKernel = empty.Reserved - keptForRoot
	return errors.Join(err, os.Mkdir(d.FillerDir(), 0o755))
}

func format(image string, size int64, mkfs string, args ...string) error {
	if err := Need(mkfs); err != nil {
		return err
	}
	if err := errors.Join(writeText(image, ""), os.Truncate(image, size)); err != nil {
		return err
	}
	_, err := output(exec.Command(mkfs, append(args, image)...))
	return err
}

// DropCaches makes the kernel forget this disk's inodes and pages, and no
// other's, by mounting it again. Nothing may be using it, and it cannot be a Tmpfs.
func (d *Disk) DropCaches() error {
	image, err := os.Open(d.scratch.Path("image"))
	if err != nil {
		return err
	}
	defer image.Close()
	if _, err := output(exec.Command("umount", d.Dir)); err != nil {
		return err
	}
	dropErr := errors.Join(image.Sync(), unix.Fadvise(int(image.Fd()), 0, 0, unix.FADV_DONTNEED))
	_, err = output(exec.Command("mount", d.mountArgs...))
	return errors.Join(dropErr, err)
}

// Close unmounts the disk, and whatever is mounted on it, and deletes it.
func (d *Disk) Close() error { return d.scratch.Close() }

// Path joins elem to the mount point.
func (d *Disk) Path(elem ...string) string {
	return filepath.Join(append([]string{d.Dir}, elem...)...)
}

// Usage is how full a filesystem is.
type Usage struct {
	// Total is the bytes in use plus Free, as df counts them.
	Total, Free        int64
	Inodes, FreeInodes int64
	// Reserved is the free bytes that are in neither Total nor Free: those kept
	// for root, and those that the filesystem keeps for itself.
	Reserved int64
}

// CraterShare is the part in use by crater's formula, which counts Reserved as used.
func (u Usage) CraterShare() float64 { return 1 - float64(u.Free)/float64(max(u.Total+u.Reserved, 1)) }

// Used is the bytes in use.
func (u Usage) Used() int64 { return u.Total - u.Free }

// Share is the part of the bytes in use, from 0 to 1.
func (u Usage) Share() float64 { return float64(u.Used()) / float64(max(u.Total, 1)) }

// InodeShare is the part of the inodes in use, from 0 to 1.
func (u Usage) InodeShare() float64 {
	return float64(u.Inodes-u.FreeInodes) / float64(max(u.Inodes, 1))
}

// UsageOf measures the filesystem that holds path.
func UsageOf(path string) (Usage, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(path, &st); err != nil {
		return Usage{}, fmt.Errorf("statfs %s: %w", path, err)
	}
	return Usage{
		Total:  int64(st.Blocks-st.Bfree+st.Bavail) * st.Bsize,
		Free:   int64(st.Bavail) * st.Bsize,
		Inodes: int64(st.Files), FreeInodes: int64(st.Ffree),
		Reserved: int64(st.Bfree-st.Bavail) * st.Bsize,
	}, nil
}

// Usage measures the disk.
func (d *Disk) Usage() (Usage, error) { return UsageOf(d.Dir) }

// Flush finishes the disk's pending writes.
func (d *Disk) Flush() error { return syncFS(d.Dir) }

// RootRoom is how much root could write when the disk read u. It leaves out what
// ext4 keeps even from root, which differs between kernels.
func (d *Disk) RootRoom(u Usage) int64 {
	return max(u.Free+u.Reserved-d.keptByKernel, 0)
}

// FillerDir holds what the Fill methods write. It is at the top of the disk,
// so keep a workspace in a folder beside it.
func (d *Disk) FillerDir() string { return d.Path("filler") }

// FillTo adds filler until share (0 to 1) of the bytes is in use. It does
// nothing to a disk that is fuller already.
func (d *Disk) FillTo(share float64) error {
	if share >= 1 {
		return d.Fill()
	}
	u, err := d.Usage()
	if err != nil {
		return err
	}
	if missing := int64(share*float64(u.Total)) - u.Used(); missing > 0 {
		return allocate(d.FillerDir(), missing)
	}
	return nil
}

// Leave adds filler until root can write only room bytes more.
func (d *Disk) Leave(room int64) error {
	u, err := d.Usage()
	if extra := d.RootRoom(u) - room; err == nil && extra > 0 {
		return allocate(d.FillerDir(), extra)
	}
	return err
}

// Fill adds filler until not one block is left.
func (d *Disk) Fill() error { return FillDir(d.FillerDir()) }

// FillDir is Fill with the filler in a folder of the caller's choice, such as a
// cache entry that a prune can then remove. dir must be on a Disk.
func FillDir(dir string) error {
	// Syncing releases blocks held for delayed writes, so it takes a few rounds.
	for wrote := true; wrote; {
		wrote = false
		if err := syncFS(dir); err != nil {
			return err
		}
		u, err := UsageOf(dir)
		if err != nil {
			return err
		}
		if u.Total > 16*GiB {
			return fmt.Errorf("will not fill %s: it is not on a small disk", dir)
		}
		for size := max(u.Free, 4*KiB); size >= KiB; {
			switch err := allocate(dir, size); {
			case errors.Is(err, unix.ENOSPC):
				size /= 2
			case err != nil:
				return err
			default:
				wrote = true
			}
		}
	}
	return nil
}

// Grow adds size bytes of filler, or all that root can still write. It works on a
// disk of any size.
func (d *Disk) Grow(size int64) error {
	if err := allocate(d.FillerDir(), size); !errors.Is(err, unix.ENOSPC) {
		return err
	}
	return nil
}

// Abort has an ext4 give up as it does after an I/O error: it refuses every write,
// and statfs does not say so.
func (d *Disk) Abort() error {
	return os.NewSyscallError("remount", unix.Mount("", d.Dir, "", unix.MS_REMOUNT, "abort"))
}

// ForbidExec mounts the disk again with noexec. Mounts that were made from it before stay as they are.
func (d *Disk) ForbidExec() error {
	return os.NewSyscallError("remount", unix.Mount("", d.Dir, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_NOEXEC, ""))
}

// FillInodes adds empty files until no more can be made.
func (d *Disk) FillInodes() error { return fillInodes(d.FillerDir()) }

func fillInodes(dir string) error {
	for {
		f, err := os.CreateTemp(dir, "")
		if errors.Is(err, unix.ENOSPC) {
			return nil
		}
		if err != nil {
			return err
		}
		f.Close()
	}
}

// Unfill removes all filler.
func (d *Disk) Unfill() error {
	entries, err := os.ReadDir(d.FillerDir())
	for _, e := range entries {
		err = errors.Join(err, os.Remove(filepath.Join(d.FillerDir(), e.Name())))
	}
	return errors.Join(err, syncFS(d.Dir))
}

func allocate(dir string, size int64) error {
	f, err := os.CreateTemp(dir, "filler")
	if err != nil {
		return err
	}
	defer f.Close()
	return fallocate(int(f.Fd()), 0, size)
}

func fallocate(fd int, mode uint32, size int64) error {
	for {
		if err := unix.Fallocate(fd, mode, 0, size); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("fallocate", err)
		}
	}
}

func syncFS(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.Syncfs(int(f.Fd())); !errors.Is(err, unix.ENOSPC) {
		return os.NewSyscallError("syncfs", err)
	}
	return nil
}
