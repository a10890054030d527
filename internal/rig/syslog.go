package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"syscall"
	"time"
)

const rsyslogConfig = `global(workDirectory=%q)
module(load="imuxsock" SysSock.Use="off")
input(type="imuxsock" Socket=%q)
*.* action(type="omfile" file=%q template=%q)
`

// Syslog is a private rsyslog that writes one file.
type Syslog struct {
	scratch *Scratch
	daemon  *process
	conn    net.Conn
}

// NewSyslog starts it. With traditional it writes the older form of time, as Ubuntu did before 24.04.
func NewSyslog(ctx context.Context, path string, traditional bool) (s *Syslog, err error) {
	if err := Need("rsyslogd"); err != nil {
		return nil, err
	}
	s = &Syslog{}
	if s.scratch, err = NewScratch(); err != nil {
		return nil, err
	}
	socket, config, format := s.scratch.Path("log"), s.scratch.Path("rsyslog.conf"), "RSYSLOG_FileFormat"
	if traditional {
		format = "RSYSLOG_TraditionalFileFormat"
	}
	var out Buffer
	if err = writeText(config, fmt.Sprintf(rsyslogConfig, s.scratch.Dir, socket, path, format)); err == nil {
		s.daemon, err = startProcess(exec.Command("rsyslogd", "-n", "-f", config, "-i", s.scratch.Path("pid")), &out, nil)
	}
	if err == nil {
		err = Poll(ctx, func() bool { return Exists(socket) || !s.daemon.running() })
	}
	if err == nil {
		s.conn, err = net.Dial("unixgram", socket)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start rsyslog: %w: %s", err, out.String()), s.Close())
	}
	return s, nil
}

// Send logs one line as the journal forwards it. tag is like "docker[812]".
func (s *Syslog) Send(tag, line string) error {
	_, err := fmt.Fprintf(s.conn, "<30>%s %s: %s", time.Now().Format(time.Stamp), tag, line)
	return err
}

// Reopen has it open its file again, as after a rotation.
func (s *Syslog) Reopen() error { return s.daemon.signal(syscall.SIGHUP) }

// Close stops it.
func (s *Syslog) Close() error {
	if s.conn != nil {
		s.conn.Close()
	}
	s.daemon.stop(syscall.SIGTERM, engineStopLimit)
	return s.scratch.Close()
}
