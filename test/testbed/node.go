package testbed

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// NodeName is the name of a cluster's only node.
const NodeName = "testbed"

var nodeLabels = labels.Set{corev1.LabelOSStable: "linux", corev1.LabelHostname: NodeName}

// A node stands in for the scheduler and the kubelet.
type node struct {
	cluster *Cluster
	// alive ends when the node dies.
	alive   context.Context
	die     context.CancelFunc
	workers sync.WaitGroup
	pods    map[types.UID]*pod

	mu    sync.Mutex
	seats map[string]*seat
}

func startNode(t T, c *Cluster) *node {
	t.Helper()
	for _, name := range realControllers {
		if c.runs(name) {
			_, err := controllerFlags[name]()
			must(t, err)
		}
	}
	_, err := c.Clientset.CoreV1().Nodes().Create(context.Background(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: NodeName, Labels: nodeLabels},
		Status:     nodeStatus(corev1.ConditionTrue, "KubeletReady", "kubelet is posting ready status"),
	}, metav1.CreateOptions{})
	must(t, err)

	n := &node{cluster: c, pods: map[types.UID]*pod{}, seats: map[string]*seat{}}
	n.alive, n.die = context.WithCancel(context.Background())
	n.workers.Go(n.watchPods)
	t.Cleanup(func() {
		n.stop()
		for _, s := range n.seats {
			s.storage.release()
		}
	})
	return n
}

func nodeStatus(ready corev1.ConditionStatus, reason, message string) corev1.NodeStatus {
	return corev1.NodeStatus{Conditions: []corev1.NodeCondition{{
		Type: corev1.NodeReady, Status: ready, Reason: reason, Message: message,
		LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
	}}}
}

func (n *node) stop() {
	n.die()
	n.workers.Wait()
}

// KillNode is a power cut: the controllers die, the Node is NotReady, and its Pods stay for ever once deleted.
func (c *Cluster) KillNode(t T) {
	t.Helper()
	if c.node == nil {
		t.Fatalf("testbed: a cluster made with APIOnly has no node to kill")
	}
	c.node.stop()

	ctx, core := context.Background(), c.Clientset.CoreV1()
	dead, err := core.Nodes().Get(ctx, NodeName, metav1.GetOptions{})
	must(t, err)
	dead.Status = nodeStatus(corev1.ConditionUnknown, "NodeStatusUnknown", "Kubelet stopped posting node status.")
	_, err = core.Nodes().UpdateStatus(ctx, dead, metav1.UpdateOptions{})
	must(t, err)
	for _, p := range c.node.pods {
		must(t, p.updateStatus(ctx, func(status *corev1.PodStatus) {
			for i, condition := range status.Conditions {
				if condition.Type == corev1.PodReady {
					status.Conditions[i] = podCondition(corev1.PodReady, false)
				}
			}
		}))
	}
}

func (n *node) watchPods() {
	for n.alive.Err() == nil {
		if err := n.listAndWatch(); err != nil {
			pause(n.alive, 100*time.Millisecond)
		}
	}
}

func (n *node) listAndWatch() error {
	client := n.cluster.Clientset.CoreV1().Pods("")
	list, err := client.List(n.alive, metav1.ListOptions{})
	if err != nil {
		return err
	}
	listed := map[types.UID]bool{}
	for i := range list.Items {
		listed[list.Items[i].UID] = true
		n.observe(&list.Items[i])
	}
	for uid := range n.pods {
		if !listed[uid] {
			n.forget(uid)
		}
	}
	watcher, err := client.Watch(n.alive, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		object, ok := event.Object.(*corev1.Pod)
		if !ok {
			break
		}
		n.observe(object)
		if event.Type == watch.Deleted {
			n.forget(object.UID)
		}
	}
	return nil
}

func (n *node) observe(object *corev1.Pod) {
	p, known := n.pods[object.UID]
	if !known {
		p = &pod{Pod: object, node: n}
		p.wanted, p.terminate = context.WithCancel(n.alive)
		p.graceful, p.kill = context.WithCancel(n.alive)
		n.pods[object.UID] = p
		n.workers.Go(p.run)
	}
	if object.DeletionTimestamp != nil {
		p.terminate()
		// A second deletion can shorten the grace, so each deadline gets its timer.
		time.AfterFunc(time.Until(object.DeletionTimestamp.Time), p.kill)
	}
}

func (n *node) forget(uid types.UID) {
	n.pods[uid].terminate()
	n.pods[uid].kill()
	delete(n.pods, uid)
}

// pause reports whether the time went by before ctx ended.
func pause(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
