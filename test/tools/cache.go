package tools

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// CacheDir is where programs are kept between runs: $TESTBED_CACHE, or fluxstrap in the user's cache folder.
func CacheDir() (string, error) {
	dir := os.Getenv("TESTBED_CACHE")
	if dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("no cache folder, set TESTBED_CACHE: %w", err)
		}
		dir = filepath.Join(base, "fluxstrap")
	}
	// Each package's tests run in a folder of their own, so a relative path would give each its own cache.
	if !filepath.IsAbs(dir) {
		root, err := ModuleRoot()
		if err != nil {
			return "", err
		}
		dir = filepath.Join(root, dir)
	}
	return dir, os.MkdirAll(dir, 0o755)
}

// Cached returns the cache's folder of that name. If no earlier call has finished it, fill makes it, from nothing.
func Cached(name string, fill func(dir string) error) (string, error) {
	return Locked(name, func(dir string) error {
		if isCached(name) {
			return nil
		}
		// A conda environment cannot be moved, so it is made in place and a mark says that it is whole.
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		if err := fill(dir); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, completeMark), nil, 0o644)
	})
}

const completeMark = ".complete"

func isCached(name string) bool {
	cache, err := CacheDir()
	if err == nil {
		_, err = os.Stat(filepath.Join(cache, name, completeMark))
	}
	return err == nil
}

// Locked calls use with the path of a cache entry while no other process does, and returns that path.
func Locked(name string, use func(path string) error) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, name)
	lock, err := os.OpenFile(path+".lock", os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		stop := heartbeat("waiting for another process to finish " + name)
		err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX)
		stop()
		if err != nil {
			return "", fmt.Errorf("lock %s: %w", path, err)
		}
	}
	return path, use(path)
}

// Digest is a short name for some content, to tell cache entries apart.
func Digest(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:6])
}

// ModuleRoot is the folder of the project's go.mod.
func ModuleRoot() (string, error) {
	_, source, _, _ := runtime.Caller(0)
	// With -trimpath the source's path is not a real one.
	working, _ := os.Getwd()
	for _, dir := range []string{filepath.Dir(source), working} {
		for ; filepath.IsAbs(dir) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if _, err := os.Stat(filepath.Join(dir, "test", "controllers")); err == nil {
				return dir, nil
			}
		}
	}
	return "", errors.New("cannot find the project's folder: run this from a clone of it")
}
