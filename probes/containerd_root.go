package probes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	introspection "github.com/containerd/containerd/api/services/introspection/v1"
	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
)

// containerdRoot finds where containerd keeps its data. It avoids the Server
// call, which writes a file the first time and so fails on a full disk.
func containerdRoot(ctx context.Context, conn *grpc.ClientConn, pid int32) (string, error) {
	reply, _ := introspection.NewIntrospectionClient(conn).Plugins(ctx, &introspection.PluginsRequest{}) // the process tells too
	root := exportedRoot(reply.GetPlugins())
	if root == "" {
		var err error
		if root, err = configuredRoot(fmt.Sprintf("/proc/%d", pid)); err != nil {
			return "", fmt.Errorf("find containerd's root: %w", err)
		}
	}
	if resolved, err := filepath.EvalSymlinks(root); err == nil {
		root = resolved
	}
	return root, nil
}

// exportedRoot relies on each plugin having the folder ROOT/TYPE.ID.
func exportedRoot(plugins []*introspection.Plugin) string {
	for _, p := range plugins {
		var dir string
		switch p.GetType() {
		case "io.containerd.metadata.v1":
			dir = filepath.Dir(p.GetExports()["path"])
		case "io.containerd.content.v1":
			dir = p.GetExports()["root"]
		}
		if filepath.IsAbs(dir) && filepath.Base(dir) == p.GetType()+"."+p.GetID() {
			return filepath.Dir(dir)
		}
	}
	return ""
}

// configuredRoot reads the flags and the configuration of the containerd whose
// folder in /proc is given.
func configuredRoot(process string) (string, error) {
	cmdline, err := os.ReadFile(filepath.Join(process, "cmdline"))
	if err != nil {
		return "", err
	}
	args := strings.Split(string(cmdline), "\x00")
	absolute := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		cwd, _ := os.Readlink(filepath.Join(process, "cwd"))
		return filepath.Join("/", cwd, path)
	}
	if root := flagValue(args, "root"); root != "" {
		return absolute(root), nil
	}
	path := absolute(cmp.Or(flagValue(args, "config"), flagValue(args, "c"), "/etc/containerd/config.toml"))
	text, err := os.ReadFile(filepath.Join(process, "root", path))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	var config struct {
		Root string `toml:"root"`
	}
	if err := toml.Unmarshal(text, &config); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return absolute(cmp.Or(config.Root, "/var/lib/containerd")), nil
}

func flagValue(args []string, name string) string {
	for i, arg := range args {
		flag, value, joined := strings.Cut(arg, "=")
		if flag != "-"+name && flag != "--"+name {
			continue
		}
		if !joined && i+1 < len(args) {
			return args[i+1]
		}
		return value
	}
	return ""
}

// peerPID returns the process at the other end of a Unix socket, or 0.
func peerPID(conn net.Conn) (pid int32) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return 0
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Control(func(fd uintptr) { // pid stays 0 on a failure
		if cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			pid = cred.Pid
		}
	})
	return pid
}
