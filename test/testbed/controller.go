package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const sourceController, helmController = "source-controller", "helm-controller"

var realControllers = []string{sourceController, "kustomize-controller", helmController}

func (s settings) runs(program string) bool {
	return !s.fakeControllers && slices.Contains(realControllers, program) && (program != helmController || s.helm)
}

// nodeFlags name addresses and paths inside a cluster, so the node does not take them from the Pod.
var nodeFlags = []string{
	"--events-addr", "--metrics-addr", "--health-addr", "--enable-leader-election",
	"--storage-path", "--storage-addr", "--storage-adv-addr",
}

// controllerFlags gives the flags that each controller takes from its Pod, which may be of a Flux version with other ones.
var controllerFlags = func() map[string]func() ([]string, error) {
	all := map[string]func() ([]string, error){}
	for _, name := range realControllers {
		all[name] = sync.OnceValues(func() ([]string, error) {
			cmd, err := command(os.TempDir(), name, "--help")
			if err != nil {
				return nil, err
			}
			var help strings.Builder
			cmd.Stdout, cmd.Stderr = &help, &help
			p, err := spawn(cmd)
			if err != nil {
				return nil, err
			}
			<-p.done
			var flags []string
			for line := range strings.Lines(help.String()) {
				if flag, _, _ := strings.Cut(strings.TrimSpace(line), " "); strings.HasPrefix(flag, "--") && !slices.Contains(nodeFlags, flag) {
					flags = append(flags, flag)
				}
			}
			if len(flags) == 0 {
				return nil, fmt.Errorf("%s --help lists no flags:\n%s", name, &help)
			}
			return flags, nil
		})
	}
	return all
}()

// A seat is what the Pods of one controller share. Its lock stands in for leader election, which only works inside a
// cluster, and its port for the Service in front of the artifacts.
type seat struct {
	leader  chan struct{}
	storage port
}

func (n *node) seat(key string) (*seat, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.seats[key] == nil {
		storage, err := reservePort()
		if err != nil {
			return nil, err
		}
		n.seats[key] = &seat{leader: make(chan struct{}, 1), storage: storage}
	}
	return n.seats[key], nil
}

// A controller is the real program of a Pod.
type controller struct {
	*pod
	program, dir string
	args         []string
	// listens are the addresses that accept connections once it is up.
	listens []string
	status  corev1.ContainerStatus
}

// runController keeps the program running until the Pod is deleted.
func (p *pod) runController(program string) error {
	known, err := controllerFlags[program]()
	if err != nil {
		return err
	}
	c := &controller{pod: p, program: program, dir: filepath.Join(p.node.cluster.dir, "pod_"+p.Namespace+"_"+p.Name)}
	c.args = keepFlags(p.Spec.Containers[0].Args, known)
	shard := keepFlags(c.args, []string{"--watch-label-selector"})
	s, err := p.node.seat(fmt.Sprint(p.Namespace, "/", program, shard))
	if err != nil {
		return err
	}
	if !c.lead(s) {
		return nil
	}
	defer func() { <-s.leader }()

	health, err := reservePort()
	if err != nil {
		return err
	}
	defer health.release()
	c.args = append(c.args, "--metrics-addr=0", "--health-addr="+health.address())
	c.listens = []string{health.address()}
	if program == sourceController {
		data, address := filepath.Join(c.dir, "data"), s.storage.address()
		c.args = append(c.args, "--storage-path="+data, "--storage-addr="+address, "--storage-adv-addr="+address)
		c.listens = append(c.listens, address)
	}
	if err := c.mount(); err != nil {
		return err
	}
	for backOff := 250 * time.Millisecond; p.wanted.Err() == nil; backOff = min(2*backOff, 8*time.Second) {
		if err := c.runOnce(); err != nil {
			return err
		}
		pause(p.wanted, backOff)
	}
	return nil
}

func keepFlags(args, known []string) []string {
	var kept []string
	keep := false
	for _, arg := range args {
		// Anything else is the value of the flag before it.
		if name, _, _ := strings.Cut(arg, "="); strings.HasPrefix(name, "--") {
			keep = slices.Contains(known, name)
		}
		if keep {
			kept = append(kept, arg)
		}
	}
	return kept
}

// lead waits until no other Pod runs this controller, and reports whether this one is still wanted.
func (c *controller) lead(s *seat) bool {
	select {
	case s.leader <- struct{}{}:
		return true
	default:
	}
	// As in a cluster, a standby is Ready, which lets a rolling update go on, unless it has artifacts to serve.
	c.reportContainers(corev1.PodRunning, corev1.ContainerStatus{Ready: c.program != sourceController, State: started()})
	select {
	case s.leader <- struct{}{}:
		return true
	case <-c.wanted.Done():
		return false
	}
}

// mount gives the program its volume and the rights of the Pod's ServiceAccount.
func (c *controller) mount() error {
	cluster, day := c.node.cluster, int64(24*60*60)
	token, err := cluster.Clientset.CoreV1().ServiceAccounts(c.Namespace).CreateToken(c.wanted, c.Spec.ServiceAccountName,
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: &day}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(c.dir, "data"), 0o700); err != nil {
		return err
	}
	return writeFiles(c.dir, map[string]string{"kubeconfig": cluster.kubeconfig("pod", token.Status.Token)})
}

func (c *controller) runOnce() error {
	cmd, err := command(c.dir, c.program, c.args...)
	if err != nil {
		return err
	}
	cmd.Env = append(cmd.Env, "KUBECONFIG="+filepath.Join(c.dir, "kubeconfig"), "RUNTIME_NAMESPACE="+c.Namespace)
	process, err := serve(cmd, c.dir+".log")
	if err != nil {
		return err
	}
	defer process.kill()

	c.status.Ready, c.status.State = false, started()
	c.reportContainers(corev1.PodRunning, c.status)
	for !process.exited() && pause(c.wanted, 50*time.Millisecond) {
		if c.ready() {
			c.status.Ready = true
			c.reportContainers(corev1.PodRunning, c.status)
			break
		}
	}
	select {
	case <-process.done:
		if !c.dropUnknownGate(tail(process.log, 1)) {
			c.reportCrash(process.exitCode())
		}
	case <-c.wanted.Done():
		if c.node.alive.Err() == nil {
			_ = cmd.Process.Signal(syscall.SIGTERM)
		}
		select {
		case <-process.done:
		case <-c.graceful.Done():
		}
	}
	return nil
}

func (c *controller) ready() bool {
	down := func(address string) bool { return !accepts(address) }
	return !slices.ContainsFunc(c.listens, down) && answers("http://"+c.listens[0]+"/readyz")
}

var unknownGate = regexp.MustCompile(`feature-gate '(\w+)' not supported`)

// dropUnknownGate takes out a feature gate of another Flux version. The program names those only by refusing to start.
func (c *controller) dropUnknownGate(lastWords string) bool {
	match := unknownGate.FindStringSubmatch(lastWords)
	if match == nil {
		return false
	}
	gate := regexp.MustCompile(`\b` + match[1] + `=\w+,?`)
	for i, arg := range c.args {
		c.args[i] = gate.ReplaceAllString(arg, "")
	}
	return true
}

func (c *controller) reportCrash(code int) {
	c.status.Ready = false
	c.status.RestartCount++
	c.status.State = waiting("CrashLoopBackOff", fmt.Sprintf("back-off restarting failed container=%s pod=%s", c.Spec.Containers[0].Name, c.Name))
	c.status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: int32(code), Reason: "Error", FinishedAt: metav1.Now()}
	c.reportContainers(corev1.PodRunning, c.status)
}
