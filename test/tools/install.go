package tools

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/fluxstrap/fluxstrap/test/tools/child"
)

func (g group) install(micromamba, dir string) error {
	args := []string{"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}
	cmd := exec.Command(micromamba, append(args, g.packages...)...)
	return runWithProgress("installing "+strings.Join(g.packages, ", ")+" from conda-forge", cmd)
}

func buildController(name string) (string, error) {
	root, err := ModuleRoot()
	if err != nil {
		return "", err
	}
	module := filepath.Join(root, "test", "controllers", name)
	var pins []byte
	for _, file := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(module, file))
		if err != nil {
			return "", err
		}
		pins = append(pins, content...)
	}
	dir, err := Cached(name+"-"+Digest(pins), func(dir string) error {
		cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", filepath.Join(dir, name), "github.com/fluxcd/"+name)
		cmd.Dir = module
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
		return runWithProgress("compiling Flux's "+name+" (only once; it takes some minutes)", cmd)
	})
	if err != nil {
		return "", err
	}
	return filepath.Join(dir, name), nil
}

func runWithProgress(what string, cmd *exec.Cmd) error {
	fmt.Fprintf(os.Stderr, "tools: %s\n", what)
	defer heartbeat("still at it")()
	if output, err := child.CombinedOutput(cmd); err != nil {
		return fmt.Errorf("%s: %w\n%s", what, err, output)
	}
	return nil
}

// heartbeat shows that a long, silent step has not hung.
func heartbeat(message string) (stop func()) {
	done := make(chan struct{})
	go func() {
		start := time.Now()
		ticker := time.NewTicker(20 * time.Second)
		defer ticker.Stop()
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
				fmt.Fprintf(os.Stderr, "tools:   %s (%s)\n", message, time.Since(start).Round(time.Second))
			}
		}
	}()
	return func() { close(done) }
}
