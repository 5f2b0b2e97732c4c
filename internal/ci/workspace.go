package ci

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// HandOver is called before a file is written, and what it returns afterwards.
// That gives the file, and the folders that were made for it, to the owner of the
// workspace: a container action runs as root, and later steps could not read them.
func (j Job) HandOver(path string) func() error {
	workspace, err := os.Stat(j.Workspace)
	if err != nil || os.Geteuid() != 0 {
		return func() error { return nil }
	}
	owner := workspace.Sys().(*syscall.Stat_t)
	made := []string{path}
	for dir := filepath.Dir(path); isMissing(dir) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		made = append(made, dir)
	}
	return func() error {
		for _, path := range made {
			info, err := os.Stat(path)
			if err != nil || !info.IsDir() && !info.Mode().IsRegular() || info.Sys().(*syscall.Stat_t).Uid == owner.Uid {
				continue // not written, a device such as /dev/stdout, or theirs already
			}
			if err := os.Chown(path, int(owner.Uid), int(owner.Gid)); err != nil {
				return fmt.Errorf("cannot give the file to the workspace's owner: %w", err)
			}
		}
		return nil
	}
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// WriteFile writes a file that holds no secret for later steps or jobs.
func (j Job) WriteFile(path, content string) error {
	handOver := j.HandOver(path)
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	if err == nil {
		err = os.WriteFile(path, []byte(content), 0o644)
	}
	return errors.Join(err, handOver())
}
