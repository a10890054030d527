package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// This file plants what hours of work leave in a workspace. It takes blocks with
// fallocate, so on a Disk with HostDefaults it can take hundreds of GiB in
// seconds. On any other filesystem that space is really taken.

// OldOutput is the folder of a target that holds all that AllocateTarget put there.
const OldOutput = "debug/build/old"

// AllocateTarget is PlantTarget without writing the data. A real build can use
// the target afterwards.
func (w *Workspace) AllocateTarget(ctx context.Context, p Plant) (Planted, error) {
	const filesInFolder = 1000
	e := Planted{Dir: w.Path("builds", p.Name, "target")}
	files := max(p.Files, 1)
	for first := 0; first < files; first += filesInFolder {
		dir := fmt.Sprintf("%s/%s/%d", e.Dir, OldOutput, first)
		if err := errors.Join(ctx.Err(), os.MkdirAll(dir, 0o755)); err != nil {
			return e, err
		}
		for i := first; i < min(first+filesInFolder, files); i++ {
			if err := allocateFile(fmt.Sprintf("%s/%d.o", dir, i), 0, p.Size/int64(files)); err != nil {
				return e, err
			}
		}
	}
	err := errors.Join(
		writeText(e.Dir+"/CACHEDIR.TAG", cacheDirTag),
		writeText(e.Dir+"/debug/.cargo-lock", ""),
	)
	// Ageing every file would double the time that a huge target takes.
	then := time.Now().Add(-p.Age)
	for _, path := range []string{OldOutput, "debug/build", "debug/.cargo-lock", "debug", "CACHEDIR.TAG", ".", ".."} {
		err = errors.Join(err, os.Chtimes(filepath.Join(e.Dir, path), then, then))
	}
	return e, err
}

// AllocateRegistry is PlantRegistry without writing the data. The .crate file is
// whole, with its share of the blocks past its end.
func (w *Workspace) AllocateRegistry(p Plant) (Planted, error) {
	size := p.Size
	p.Size, p.Files = 0, 1
	e, err := w.PlantRegistry(p)
	if err != nil {
		return e, err
	}
	return e, errors.Join(
		allocateFile(e.Store, unix.FALLOC_FL_KEEP_SIZE, size/2), allocateFile(e.Dir+"/data/0", 0, size-size/2),
		Backdate(e.Store, p.Age), Backdate(e.Dir+"/data/0", p.Age),
	)
}

func allocateFile(path string, mode uint32, size int64) error {
	// os.OpenFile makes five more system calls, and this runs millions of times.
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return &os.PathError{Op: "open", Path: path, Err: err}
	}
	if size > 0 {
		err = fallocate(fd, mode, size)
	}
	return errors.Join(err, unix.Close(fd))
}
