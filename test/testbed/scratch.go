package testbed

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
)

const scratchPrefix = "fluxstrap-testbed-"

// roots holds this process's scratch folders, by the folder they are in. Each stays open and locked, which is how a later
// run tells it from one that a killed process left.
var roots struct {
	sync.Mutex
	open map[string]*os.File
}

func scratchIn(parent, name string) (string, error) {
	roots.Lock()
	defer roots.Unlock()
	if roots.open[parent] == nil {
		root, err := newRoot(parent)
		if err != nil {
			return "", err
		}
		if roots.open == nil {
			roots.open = map[string]*os.File{}
		}
		roots.open[parent] = root
	}
	return os.MkdirTemp(roots.open[parent].Name(), name+"-")
}

func newRoot(parent string) (*os.File, error) {
	sweep(parent)
	dir, err := os.MkdirTemp(parent, scratchPrefix)
	if err != nil {
		return nil, err
	}
	root, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(root.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return root, nil
}

// sweep removes the scratch folders of killed runs.
func sweep(parent string) {
	dirs, _ := filepath.Glob(filepath.Join(parent, scratchPrefix+"*"))
	for _, dir := range dirs {
		root, err := os.Open(dir)
		if err != nil {
			continue
		}
		// An empty one may be so new that its owner has yet to lock it.
		if names, _ := root.Readdirnames(1); len(names) > 0 && syscall.Flock(int(root.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			_ = os.RemoveAll(dir)
		}
		_ = root.Close()
	}
}

func removeRoots() {
	roots.Lock()
	defer roots.Unlock()
	for _, root := range roots.open {
		_ = os.RemoveAll(root.Name())
	}
}

// scratch makes a folder that lasts as long as the test.
func scratch(t T, name string) string {
	t.Helper()
	dir, err := scratchIn(os.TempDir(), name)
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// memoryDir is where databases go, since they sync every write: in memory if there is room, as there is not in most containers.
func memoryDir() string {
	const shm, room = "/dev/shm", 2 << 30
	var fs syscall.Statfs_t
	if syscall.Statfs(shm, &fs) == nil && fs.Bavail > room/uint64(fs.Bsize) {
		return shm
	}
	return os.TempDir()
}

func writeFiles(dir string, files map[string]string) error {
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// A port is a loopback TCP port set aside for a server that is yet to start.
//
// Asking the kernel for a free port and closing it again is a race with every outgoing connection. These ports lie below
// the range that the kernel hands out, and the UDP port of the same number is held as a lock between test processes.
type port struct {
	number int
	lock   net.PacketConn
}

func reservePort() (port, error) {
	const first, count = 12000, 18000
	for range 1000 {
		p := port{number: first + rand.IntN(count)}
		var err error
		if p.lock, err = net.ListenPacket("udp4", p.address()); err != nil {
			continue
		}
		// Not by listening: a process forked at that moment would hold the socket open a little longer.
		if !accepts(p.address()) {
			return p, nil
		}
		p.release()
	}
	return port{}, fmt.Errorf("no free loopback port from %d to %d", first, first+count)
}

// keptPort reserves a port for as long as this process lives.
func keptPort() (port, error) {
	p, err := reservePort()
	if err == nil {
		keptPorts.Store(p.number, p)
	}
	return p, err
}

// keptPorts stops the garbage collector from closing the locks.
var keptPorts sync.Map

func (p port) String() string  { return strconv.Itoa(p.number) }
func (p port) address() string { return "127.0.0.1:" + p.String() }
func (p port) release()        { _ = p.lock.Close() }

func accepts(address string) bool {
	conn, err := net.Dial("tcp4", address)
	if err != nil {
		return false
	}
	_ = conn.Close()
	return true
}
