package ci

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"unicode"

	"github.com/sethvargo/go-githubactions"

	"github.com/fluxstrap/fluxstrap/internal/secret"
)

// Console is the Log of a real run. Progress goes to standard error, and only
// the report to standard output. Everything passes the mask.
type Console struct {
	job            Job
	stdout, stderr io.Writer
	secrets        *secret.Set
	github         *githubactions.Action // nil elsewhere

	lock    sync.Mutex
	inStep  bool
	awaited map[string]bool
}

// NewConsole also has GitHub mask every secret that is added to secrets from now on.
func NewConsole(job Job, stdout, stderr io.Writer, secrets *secret.Set) *Console {
	c := &Console{job: job, stdout: stdout, stderr: stderr, secrets: secrets, awaited: map[string]bool{}}
	if job.Platform == GitHub {
		c.github = githubactions.New(githubactions.WithWriter(ignoreErrors{stderr}), githubactions.WithGetenv(job.Env.Get))
		secrets.OnAdd = func(line string) {
			c.lock.Lock()
			defer c.lock.Unlock()
			c.github.AddMask(line)
		}
	}
	return c
}

// ignoreErrors keeps go-githubactions from a panic when the log is closed.
type ignoreErrors struct{ io.Writer }

func (w ignoreErrors) Write(p []byte) (int, error) {
	_, _ = w.Writer.Write(p)
	return len(p), nil
}

var commandStart = regexp.MustCompile(`(?m)^([\s\p{Z}]*):(:)|(##)(\[)`)

// inert masks text, and keeps it from being read as a workflow command, a log
// section or a terminal's control sequence.
func (c *Console) inert(text string) string {
	text = c.secrets.Redact(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, c.secrets.Redact(text)))
	return commandStart.ReplaceAllStringFunc(text, func(start string) string { return start[:len(start)-1] + " " + start[len(start)-1:] })
}

func (c *Console) println(text string) { _, _ = fmt.Fprintln(c.stderr, text) }

// Step starts a new section, and ends the one before.
func (c *Console) Step(title string) {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.endStep()
	c.inStep = true
	if c.github != nil {
		c.github.Group(title)
		return
	}
	c.println("==> " + title)
}

func (c *Console) endStep() {
	if c.inStep && c.github != nil {
		c.github.EndGroup()
	}
	c.inStep = false
}

// Infof shows progress.
func (c *Console) Infof(format string, args ...any) {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.println(c.inert(fmt.Sprintf(format, args...)))
}

// Warnf shows a warning.
func (c *Console) Warnf(format string, args ...any) {
	c.lock.Lock()
	defer c.lock.Unlock()
	if text := c.inert(fmt.Sprintf(format, args...)); c.github != nil {
		c.github.Warningf("%s", text)
	} else {
		c.println("warning: " + text)
	}
}

// Waiting shows what the run waits for, each text once.
func (c *Console) Waiting(status string) {
	c.lock.Lock()
	defer c.lock.Unlock()
	if !c.awaited[status] {
		c.awaited[status] = true
		c.println(c.inert("Waiting for " + status))
	}
}

// Error shows why the run failed, outside any folded section.
func (c *Console) Error(message string) {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.endStep()
	if text := c.inert(message); c.github != nil {
		c.github.Errorf("%s", text)
	} else {
		c.println("error: " + text)
	}
}

// Print writes text to standard output, outside any folded section.
func (c *Console) Print(text string) { c.PrintJSON(c.inert(text)) }

// PrintJSON is Print for JSON, which its maker has masked and made inert.
func (c *Console) PrintJSON(text string) {
	c.lock.Lock()
	defer c.lock.Unlock()
	c.endStep()
	_, _ = io.WriteString(c.stdout, text)
}
