// Package testbed runs the real servers that fluxstrap is tested against, all on loopback: Kubernetes' control plane,
// Flux's source-, kustomize- and helm-controller, and Gitea.
//
// A test package calls Main from its TestMain; a program calls Standalone.
package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"
)

// T is the part of *testing.T that the testbed needs.
type T interface {
	Helper()
	Name() string
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
	TempDir() string
}

// Main runs a package's tests, stops the servers that they shared, and exits.
func Main(m *testing.M) {
	interrupted := interrupts()
	go func() {
		<-interrupted
		shutdown()
		os.Exit(130)
	}()
	code := m.Run()
	shutdown()
	os.Exit(code)
}

// Standalone gives a program what a test has. It returns what was passed to Fatalf, if anything, once the clean-ups have
// run and every server has stopped. An interrupt does the same at once. A program calls it one time only.
func Standalone(run func(T)) error {
	interrupted := interrupts()
	defer signal.Stop(interrupted)
	defer shutdown()

	p := &program{}
	select {
	case <-inGoroutine(func() { run(p) }):
		p.cleanUp()
		return p.failure()
	case <-interrupted:
		p.cleanUp()
		return errors.New("interrupted")
	}
}

func interrupts() chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	return signals
}

// inGoroutine gives Fatalf a goroutine of its own to end.
func inGoroutine(run func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		run()
	}()
	return done
}

// program is the T of Standalone.
type program struct {
	mu       sync.Mutex
	err      error
	cleanups []func()
}

func (*program) Helper()      {}
func (*program) Name() string { return "standalone" }

func (*program) Logf(format string, args ...any) {
	fmt.Fprintln(os.Stderr, fmt.Sprintf(format, args...))
}

func (p *program) Fatalf(format string, args ...any) {
	p.mu.Lock()
	p.err = errors.Join(p.err, fmt.Errorf(format, args...))
	p.mu.Unlock()
	runtime.Goexit()
}

func (p *program) Failed() bool { return p.failure() != nil }

func (p *program) failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err
}

func (p *program) TempDir() string { return scratch(p, "temp") }

func (p *program) Cleanup(cleanup func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, cleanup)
}

func (p *program) cleanUp() {
	for {
		p.mu.Lock()
		last := len(p.cleanups) - 1
		if last < 0 {
			p.mu.Unlock()
			return
		}
		cleanup := p.cleanups[last]
		p.cleanups = p.cleanups[:last]
		p.mu.Unlock()
		<-inGoroutine(cleanup)
	}
}

// patience bounds every wait. It is long because a busy two-core machine is slow, and it costs nothing when all is well.
const patience = 3 * time.Minute

// Eventually waits until the condition holds, and fails the test if it does not come to.
func Eventually(t T, what string, condition func() bool) {
	t.Helper()
	must(t, await(what, func() (bool, error) { return condition(), nil }))
}

func await(what string, condition func() (bool, error)) error {
	deadline := time.Now().Add(patience)
	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, 200*time.Millisecond) {
		done, err := condition()
		switch {
		case err != nil:
			return fmt.Errorf("waiting for %s: %w", what, err)
		case done:
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("waited %s in vain for: %s", patience, what)
		}
		time.Sleep(pause)
	}
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("testbed: %v", err)
	}
}
