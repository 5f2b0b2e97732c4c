package testbed

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// UnpullableRegistry is a registry whose images stay in ImagePullBackOff.
const UnpullableRegistry = "unpullable.invalid"

// A pod is the node's work on one Pod, from its creation to its removal.
type pod struct {
	*corev1.Pod
	node *node
	// wanted ends when the Pod is deleted, and graceful when its grace is over. Both end with the node.
	wanted, graceful context.Context
	terminate, kill  context.CancelFunc
}

func (p *pod) client() typedcorev1.PodInterface {
	return p.node.cluster.Clientset.CoreV1().Pods(p.Namespace)
}

func (p *pod) run() {
	if p.schedule() {
		p.start()
	}
	<-p.wanted.Done()
	persist(p.node.alive, func() error {
		err := p.client().Delete(p.node.alive, p.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64), Preconditions: &metav1.Preconditions{UID: &p.UID},
		})
		if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			return nil
		}
		return err
	})
}

// persist repeats a request until it succeeds, since a test may put a broken webhook in its way for a while.
func persist(ctx context.Context, request func() error) bool {
	for ctx.Err() == nil {
		if request() == nil {
			return true
		}
		pause(ctx, 250*time.Millisecond)
	}
	return false
}

func (p *pod) schedule() bool {
	if p.Spec.NodeName != "" {
		return true
	}
	if !labels.SelectorFromSet(p.Spec.NodeSelector).Matches(nodeLabels) {
		refusal := podCondition(corev1.PodScheduled, false)
		refusal.Reason = corev1.PodReasonUnschedulable
		refusal.Message = "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector."
		p.report(func(status *corev1.PodStatus) { status.Conditions = []corev1.PodCondition{refusal} })
		p.warn("FailedScheduling", refusal.Message)
		return false
	}
	return persist(p.wanted, func() error {
		return p.client().Bind(p.wanted, &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: p.Name, UID: p.UID},
			Target:     corev1.ObjectReference{Kind: "Node", Name: NodeName},
		}, metav1.CreateOptions{})
	})
}

func (p *pod) start() {
	for _, container := range p.Spec.Containers {
		if strings.HasPrefix(container.Image, UnpullableRegistry+"/") {
			cause := fmt.Sprintf("failed to pull and unpack image %q: dial tcp: lookup %s: no such host", container.Image, UnpullableRegistry)
			p.warn("Failed", fmt.Sprintf("Failed to pull image %q: %s", container.Image, cause))
			p.reportContainers(corev1.PodPending, corev1.ContainerStatus{
				State: waiting("ImagePullBackOff", fmt.Sprintf("Back-off pulling image %q: ErrImagePull: %s", container.Image, cause)),
			})
			return
		}
	}
	image := p.Spec.Containers[0].Image
	name := image[strings.LastIndex(image, "/")+1:]
	if end := strings.IndexAny(name, ":@"); end >= 0 {
		name = name[:end]
	}
	if !p.node.cluster.runs(name) {
		p.reportContainers(corev1.PodRunning, corev1.ContainerStatus{Ready: true, State: started()})
		return
	}
	if err := p.runController(name); err != nil {
		p.warn("Failed", err.Error())
		p.reportContainers(corev1.PodPending, corev1.ContainerStatus{State: waiting("CreateContainerError", err.Error())})
	}
}

func waiting(reason, message string) corev1.ContainerState {
	return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
}

func started() corev1.ContainerState {
	return corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}
}

func podCondition(kind corev1.PodConditionType, holds bool) corev1.PodCondition {
	condition := corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}
	if holds {
		condition.Status = corev1.ConditionTrue
	}
	return condition
}

// reportContainers gives every container of the Pod the same status.
func (p *pod) reportContainers(phase corev1.PodPhase, each corev1.ContainerStatus) {
	p.report(func(status *corev1.PodStatus) {
		status.Phase = phase
		status.Conditions = []corev1.PodCondition{
			podCondition(corev1.PodScheduled, true), podCondition(corev1.PodInitialized, true),
			podCondition(corev1.ContainersReady, each.Ready), podCondition(corev1.PodReady, each.Ready),
		}
		status.ContainerStatuses = nil
		for _, container := range p.Spec.Containers {
			each.Name, each.Image = container.Name, container.Image
			status.ContainerStatuses = append(status.ContainerStatuses, each)
		}
	})
}

func (p *pod) report(change func(*corev1.PodStatus)) {
	persist(p.wanted, func() error { return p.updateStatus(p.wanted, change) })
}

func (p *pod) updateStatus(ctx context.Context, change func(*corev1.PodStatus)) error {
	for {
		live, err := p.client().Get(ctx, p.Name, metav1.GetOptions{})
		if err == nil && live.UID == p.UID {
			change(&live.Status)
			_, err = p.client().UpdateStatus(ctx, live, metav1.UpdateOptions{})
		}
		if apierrors.IsNotFound(err) {
			return nil
		}
		if !apierrors.IsConflict(err) {
			return err
		}
	}
}

func (p *pod) warn(reason, message string) {
	// Events are best effort for a kubelet too.
	_, _ = p.node.cluster.Clientset.CoreV1().Events(p.Namespace).Create(p.wanted, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: p.Name + "."},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: p.Namespace, Name: p.Name, UID: p.UID},
		Type:           corev1.EventTypeWarning, Reason: reason, Message: message,
		Count: 1, FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(),
	}, metav1.CreateOptions{})
}
