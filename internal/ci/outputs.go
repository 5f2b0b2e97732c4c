package ci

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// SetOutput makes a value a step's output on GitHub.
func (c *Console) SetOutput(name, value string) (err error) {
	if c.github == nil || c.job.Env.Get("GITHUB_OUTPUT") == "" {
		return nil
	}
	defer func() {
		if cause := recover(); cause != nil { // go-githubactions panics when it cannot write
			err = fmt.Errorf("cannot set the output %s: %v", name, cause)
		}
	}()
	// Its delimiter is fixed, so a value of several lines could end early and set other outputs.
	c.github.SetOutput(name, strings.Join(strings.Fields(c.secrets.Redact(value)), " "))
	return nil
}

// HandOver gives a file to the owner of the workspace. A container action runs
// as root, and later steps could not read what it wrote.
func (j Job) HandOver(path string) error {
	workspace, err := os.Stat(j.Workspace)
	if err != nil || os.Geteuid() != 0 {
		return nil //nolint:nilerr // there is no workspace
	}
	owner := workspace.Sys().(*syscall.Stat_t)
	return os.Chown(path, int(owner.Uid), int(owner.Gid))
}
