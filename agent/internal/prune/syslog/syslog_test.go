package syslog

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/prune"
	"github.com/crater-sidecar/crater-sidecar/internal/rig"
	"github.com/crater-sidecar/crater-sidecar/internal/rig/rigtest"
)

const (
	header = "2026-08-20T10:00:00.123456+00:00 crater-7 "
	record = "[2026-08-20T10:00:00Z INFO  rustwide::cmd] [stdout] "
)

func pruneAll(t *testing.T, p *Pruner, dir string, dryRun bool) *prune.Pass {
	t.Helper()
	pass := &prune.Pass{Path: dir, All: true, DryRun: dryRun}
	rigtest.Check(t, errors.Join(p.Prune(t.Context(), pass), pass.Err()))
	return pass
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	rigtest.Check(t, err)
	if strings.HasSuffix(path, ".gz") {
		unpacked, err := gzip.NewReader(bytes.NewReader(text))
		rigtest.Check(t, err)
		text, err = io.ReadAll(unpacked)
		rigtest.Check(t, err)
	}
	return string(text)
}

// meaningful leaves out blank lines and the notice.
func meaningful(text string) (lines []string) {
	for line := range strings.Lines(text) {
		if bare := strings.Trim(line, " \x00\n"); bare != "" && bare != notice {
			lines = append(lines, line)
		}
	}
	return lines
}

// hostsLines look as much like the agent's as a host's can.
var hostsLines = []string{
	header + "dockerd[7]: time=x level=error msg=failed\n",
	header + "docker[812]: docker: Error response from daemon: no space left on device.\n",
	header + "docker[99]:     an indented line of another container\n",
	header + "docker[99]: [2026-08-20T10:00:00Z INFO  other_program] its own log\n",
	header + "sudo: root : COMMAND=/usr/bin/grep " + record + "\n",
	header + "backup[5]: " + record + "quoted by another program\n",
	header + "docker[812]: " + record + "cut off by a full di" + header + "sshd[3]: Accepted publickey\n",
	header + "kernel: " + strings.Repeat("a very long line ", bufferSize/10) + "\n",
	"a line of no known form\n",
}

// mixed returns about size bytes of a syslog, and the host's lines in it.
func mixed(dice *rand.Rand, size, oneIn int) (text []byte, hosts []string) {
	text = []byte(header + "docker[812]: " + record + "\n")
	for len(text) < size {
		line := header + "docker[812]: " + []string{record, record, "    "}[dice.IntN(3)] + fmt.Sprintf("%x", dice.Uint64()) + strings.Repeat("x", dice.IntN(300)) + "\n"
		if dice.IntN(oneIn) == 0 {
			if line = fmt.Sprint(header, "cron[1]: ", len(text), "\n"); dice.IntN(200) == 0 || len(hosts) < len(hostsLines) {
				line = hostsLines[len(hosts)%len(hostsLines)]
			}
			hosts = append(hosts, line)
		}
		text = append(text, line...)
	}
	return text, hosts
}

func TestTheAgentsLinesGoAndEveryOtherStaysInOrder(t *testing.T) {
	for _, fs := range []rig.FS{rig.Ext4, rig.XFS, rig.Tmpfs} {
		t.Run(string(fs), func(t *testing.T) {
			t.Parallel()
			disk, dice := rigtest.Disk(t, rig.DiskOptions{FS: fs, Size: 512 * rig.MiB}), rand.New(rand.NewPCG(1, 2))
			want := map[string][]string{}
			for name, size := range map[string]int{"syslog": roundSize + 8*rig.MiB, "syslog.1": 8 * rig.MiB, "syslog-20260101": 6 * rig.MiB, "syslog.2.gz": 8 * rig.MiB} {
				text, hosts := mixed(dice, size, 2+len(name)*len(name))
				if strings.HasSuffix(name, ".gz") {
					var packed bytes.Buffer
					w := gzip.NewWriter(&packed)
					_, err := w.Write(text)
					rigtest.Check(t, errors.Join(err, w.Close()))
					text = packed.Bytes()
				}
				want[name] = hosts
				rigtest.Check(t, errors.Join(os.WriteFile(disk.Path(name), text, 0o640), os.Chown(disk.Path(name), 104, 4)))
			}
			other, _ := mixed(dice, 2*rig.MiB, 50)
			rigtest.Check(t, errors.Join(os.WriteFile(disk.Path("syslog.bak"), other, 0o640), os.Symlink("syslog.bak", disk.Path("syslog.3"))))

			p, before := New(disk.Path("syslog")), rigtest.FlushedUsage(t, disk).Used()
			planned, _ := pruneAll(t, p, disk.Dir, true).Sum()
			if used := rigtest.FlushedUsage(t, disk).Used(); used != before {
				t.Fatalf("a dry run has changed the disk by %d", used-before)
			}
			freed, _ := pruneAll(t, p, disk.Dir, false).Sum()
			if freed < 60*rig.MiB || max(freed, planned)-min(freed, planned) > rig.MiB {
				t.Errorf("it planned %d and freed %d", planned, freed)
			}
			for name, hosts := range want {
				if got := meaningful(read(t, disk.Path(name))); !slices.Equal(got, hosts) {
					t.Errorf("%s has %d lines, want the host's %d", name, len(got), len(hosts))
				}
			}
			if out, _ := exec.Command("stat", "-c", "%u %g %a", disk.Path("syslog.2.gz")).Output(); string(out) != "104 4 640\n" {
				t.Errorf("the packed file's owner and mode are %s", out)
			}
			if read(t, disk.Path("syslog.bak")) != string(other) {
				t.Error("a file that is no rotation has changed")
			}
			if again := pruneAll(t, p, disk.Dir, false); len(again.Totals) > 0 {
				t.Errorf("a second pass did %+v", again.Totals)
			}
		})
	}
}

func TestNoLineOfARealRsyslogIsLost(t *testing.T) {
	for _, traditional := range []bool{false, true} {
		disk := rigtest.Disk(t, rig.DiskOptions{Size: 256 * rig.MiB})
		path := disk.Path("syslog")
		log, p := rigtest.Syslog(t, path, traditional), New(path)
		const lines = 4000
		var sending sync.WaitGroup
		sending.Go(func() {
			for i := range lines {
				err := log.Send("sshd[3]", fmt.Sprint("line ", i))
				for range 5 {
					err = errors.Join(err, log.Send("docker[812]", record+strings.Repeat("output ", 100)), log.Send("docker[812]", "    goes on"))
				}
				if i == lines/2 {
					err = errors.Join(err, os.Rename(path, path+".1"), log.Reopen())
				}
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
		var freed uint64
		rigtest.Eventually(t, "the last line", func() bool {
			text, _ := os.ReadFile(path)
			bytes, _ := pruneAll(t, p, disk.Dir, false).Sum()
			freed += bytes
			return strings.Contains(string(text), fmt.Sprint("line ", lines-1, "\n"))
		})
		sending.Wait()
		next := 0
		for line := range strings.Lines(read(t, path+".1") + read(t, path)) {
			if strings.HasSuffix(line, fmt.Sprint(" sshd[3]: line ", next, "\n")) {
				next++
			} else if strings.Contains(line, "sshd") || strings.Contains(line, "\x00") {
				t.Fatalf("in place of line %d there is %.200q", next, line)
			}
		}
		if next != lines || freed < 10*rig.MiB {
			t.Errorf("%d of %d lines are left, and %d bytes were freed", next, lines, freed)
		}
	}
}

func TestAFullDiskIsFreedAndOnlyAsFarAsNeeded(t *testing.T) {
	disk := rigtest.Disk(t, rig.DiskOptions{Size: 256 * rig.MiB})
	text, hosts := mixed(rand.New(rand.NewPCG(3, 4)), 2*roundSize+8*rig.MiB, 1000)
	text = append(text, header+"docker[812]: "+record+"unfinished"...)
	rigtest.Check(t, errors.Join(os.WriteFile(disk.Path("syslog"), text, 0o640), disk.Fill()))
	p, pass := New(disk.Path("syslog")), &prune.Pass{Path: disk.Dir}
	pass.Levels.Low = 0.9
	if copied, err := p.HasCopy(); !copied || err != nil {
		t.Errorf("HasCopy gives %t, %v", copied, err)
	}
	reading, _ := pass.Disk()
	if may := p.MayFree(reading.Device); may != uint64(len(text)) {
		t.Errorf("it may free %d of %d bytes", may, len(text))
	}
	rigtest.Check(t, p.Prune(t.Context(), pass))
	if freed, _ := pass.Sum(); !pass.Done() || freed > roundSize {
		t.Errorf("it freed %d", freed)
	}
	pruneAll(t, p, disk.Dir, false)
	if got := meaningful(read(t, disk.Path("syslog"))); !slices.Equal(got[:len(got)-1], hosts) || !strings.HasSuffix(got[len(got)-1], "unfinished") {
		t.Errorf("%d lines are left of the host's %d", len(got), len(hosts))
	}
	if may := p.MayFree(reading.Device); may > 64*rig.KiB {
		t.Errorf("it may still free %d bytes", may)
	}
}

func TestNothingMovesBesideLogrotate(t *testing.T) {
	dir := t.TempDir()
	text, _ := mixed(rand.New(rand.NewPCG(5, 6)), 4*rig.MiB, 1000)
	rigtest.Check(t, errors.Join(os.WriteFile(dir+"/syslog", text, 0o640), os.Symlink("/bin/sh", dir+"/logrotate")))
	logrotate := exec.Command(dir+"/logrotate", "-c", "read x")
	_, err := logrotate.StdinPipe()
	rigtest.Check(t, errors.Join(err, logrotate.Start()))
	defer func() { _, _ = logrotate.Process.Kill(), logrotate.Wait() }()
	if pass := pruneAll(t, New(dir+"/syslog"), dir, false); len(pass.Kept) != 1 || read(t, dir+"/syslog") != string(text) {
		t.Errorf("the pass did %+v", pass.Totals)
	}
}

func TestLinesThatComeAFewAtATimeAreFreedToo(t *testing.T) {
	dir := t.TempDir()
	path, line := dir+"/syslog", header+"docker[812]: "+record+"hello\n"
	log, err := os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	rigtest.Check(t, err)
	defer log.Close()
	p, freed := New(path), uint64(0)
	for range 10 {
		_, err := log.WriteString(strings.Repeat(line, leastGain*9/10/len(line)))
		rigtest.Check(t, err)
		bytes, _ := pruneAll(t, p, dir, false).Sum()
		freed += bytes
	}
	if freed < 7*leastGain {
		t.Errorf("%d bytes were freed", freed)
	}
}
