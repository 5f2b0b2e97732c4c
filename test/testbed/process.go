package testbed

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/fluxstrap/fluxstrap/test/tools"
	"github.com/fluxstrap/fluxstrap/test/tools/child"
)

// A process is a running child, in a process group of its own so that its children can be ended with it.
type process struct {
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

var running = struct {
	sync.Mutex
	processes map[*process]bool
	closed    bool
}{processes: map[*process]bool{}}

func spawn(cmd *exec.Cmd) (*process, error) {
	running.Lock()
	defer running.Unlock()
	if running.closed {
		return nil, errors.New("the testbed has shut down")
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// A grandchild that keeps an output pipe open must not hold up Wait for ever.
	cmd.WaitDelay = 10 * time.Second
	if err := child.Start(cmd); err != nil {
		return nil, err
	}
	p := &process{cmd: cmd, done: make(chan struct{})}
	running.processes[p] = true
	go func() {
		_ = cmd.Wait() // ProcessState tells how it ended.
		running.Lock()
		delete(running.processes, p)
		running.Unlock()
		close(p.done)
	}()
	return p, nil
}

// shutdown ends every process and removes every scratch folder.
func shutdown() {
	running.Lock()
	running.closed = true
	var left []*process
	for p := range running.processes {
		left = append(left, p)
	}
	running.Unlock()
	for _, p := range left {
		p.kill()
	}
	removeRoots()
}

func (p *process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) kill() {
	if !p.exited() {
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
	}
	<-p.done
}

// exitCode is the shell's: 128 plus the signal, for a process that one ended.
func (p *process) exitCode() int {
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return p.cmd.ProcessState.ExitCode()
}

// await waits for a server to be ready, and gives up as soon as it exits.
func (p *process) await(ready func() bool) error {
	err := await(filepath.Base(p.cmd.Path)+" to be ready", func() (bool, error) {
		if p.exited() {
			return false, errors.New(p.cmd.ProcessState.String())
		}
		return ready(), nil
	})
	if err != nil {
		return fmt.Errorf("%w\n%s", err, tail(p.log, 30))
	}
	return nil
}

// command prepares one of the tools to run in dir, with nothing of the user's environment.
func command(dir, tool string, args ...string) (*exec.Cmd, error) {
	path, err := tools.Path(tool)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, args...)
	cmd.Dir = dir
	// The Go programs among them trade memory for a good part of their processor time.
	cmd.Env = append(cleanEnv(dir, dir), "GOGC=400", "GIT_CONFIG_NOSYSTEM=1")
	return cmd, nil
}

const systemPath = "/usr/bin:/bin"

func cleanEnv(home, tmp string) []string {
	return []string{"HOME=" + home, "TMPDIR=" + tmp, "PATH=" + systemPath, "AWS_EC2_METADATA_DISABLED=true"}
}

// serve starts a server that appends its output to the file log.
func serve(cmd *exec.Cmd, log string) (*process, error) {
	file, err := os.OpenFile(log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	cmd.Stdout, cmd.Stderr = file, file
	p, err := spawn(cmd)
	if err != nil {
		return nil, err
	}
	p.log = log
	return p, nil
}

// output runs a command to its end and returns its standard output. An error quotes its standard error.
func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	p, err := spawn(cmd)
	if err != nil {
		return "", err
	}
	<-p.done
	if !cmd.ProcessState.Success() {
		err = fmt.Errorf("%s %s: %s\n%s", filepath.Base(cmd.Path), strings.Join(cmd.Args[1:], " "), cmd.ProcessState, &stderr)
	}
	return stdout.String(), err
}

func tail(log string, count int) string {
	content, err := os.ReadFile(log)
	if err != nil {
		return err.Error()
	}
	return lastLines(strings.Split(strings.TrimSpace(string(content)), "\n"), count)
}

func lastLines(lines []string, count int) string {
	const width = 700
	var text strings.Builder
	for _, line := range lines[max(0, len(lines)-count):] {
		if len(line) > width {
			line = line[:width] + "…"
		}
		text.WriteString(line + "\n")
	}
	return text.String()
}

var probe = &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

func answers(url string) bool {
	response, err := probe.Get(url)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}
