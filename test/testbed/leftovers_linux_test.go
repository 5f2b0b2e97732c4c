package testbed

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const victimVariable = "TESTBED_VICTIM"

// A copy of the test program, started with victimVariable, runs no test: it starts servers and waits to be ended.
func init() {
	mode := os.Getenv(victimVariable)
	if mode == "" {
		return
	}
	err := Standalone(func(t T) {
		t.Cleanup(func() { fmt.Println("cleaned up") })
		_, err := sharedEtcd()
		must(t, err)
		if mode == "everything" {
			SharedGitea(t)
			NewCluster(t, FakeControllers())
		}
		fmt.Println("ready")
		select {}
	})
	fmt.Println(err)
	os.Exit(1)
}

// startVictim returns the copy once its servers are up, its TMPDIR, and a way to list the servers that still run.
func startVictim(t *testing.T, mode string) (victim *process, tmp string, servers func() []string) {
	t.Helper()
	tmp = t.TempDir()
	self, err := os.Executable()
	must(t, err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), victimVariable+"="+mode, "TMPDIR="+tmp)
	victim, err = serve(cmd, filepath.Join(t.TempDir(), "victim.log"))
	must(t, err)
	t.Cleanup(victim.kill)
	must(t, victim.await(func() bool { return strings.Contains(tail(victim.log, 1), "ready") }))

	var pids []string
	all, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range all {
		if status, _ := os.ReadFile(path); bytes.Contains(status, fmt.Appendf(nil, "\nPPid:\t%d\n", cmd.Process.Pid)) {
			pids = append(pids, filepath.Base(filepath.Dir(path)))
		}
	}
	return victim, tmp, func() (alive []string) {
		for _, pid := range pids {
			// A process that is dead, and only waits to be reaped, has no command line.
			if line, _ := os.ReadFile("/proc/" + pid + "/cmdline"); len(line) > 0 {
				program, _, _ := bytes.Cut(line, []byte{0})
				alive = append(alive, filepath.Base(string(program)))
			}
		}
		return alive
	}
}

func TestAKilledRunLeavesNoProcessAndTheNextRemovesItsFiles(t *testing.T) {
	t.Parallel()
	victim, tmp, servers := startVictim(t, "everything")
	if got := servers(); len(got) < 4 {
		t.Fatalf("the servers are %v, want etcd, Gitea and the control plane", got)
	}
	sweep(tmp)
	if left, _ := os.ReadDir(tmp); len(left) == 0 {
		t.Error("the files of a live run were removed")
	}

	// Only the one process, as the kernel does when memory runs out.
	must(t, victim.cmd.Process.Kill())
	<-victim.done
	Eventually(t, "the servers to die", func() bool { return len(servers()) == 0 })
	sweep(tmp)
	sweep(memoryDir())
	if left, _ := os.ReadDir(tmp); len(left) > 0 {
		t.Errorf("files are left: %v", left)
	}
}

func TestAnInterruptedProgramCleansUp(t *testing.T) {
	t.Parallel()
	victim, _, servers := startVictim(t, "etcd")
	if got := servers(); len(got) != 1 {
		t.Fatalf("the servers are %v, want etcd", got)
	}
	must(t, victim.cmd.Process.Signal(syscall.SIGINT))
	<-victim.done
	if got := tail(victim.log, 2); got != "cleaned up\ninterrupted\n" || len(servers()) > 0 {
		t.Errorf("it said %q and left %v", got, servers())
	}
}
