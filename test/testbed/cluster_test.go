package testbed_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fluxstrap/fluxstrap/test/testbed"
)

func TestAClusterOfAnOlderVersionCountsOnlyTheProductsRealWrites(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, testbed.APIOnly(), testbed.KubernetesVersion("1.31"))
	if version, err := c.Clientset.Discovery().ServerVersion(); err != nil || !strings.HasPrefix(version.GitVersion, "v1.31.") {
		t.Errorf("the version is %#v, %v", version, err)
	}

	c.Apply(t, configMap("by-the-test"))
	pipeline := "--kubeconfig=" + c.Kubeconfig
	c.Kubectl(t, pipeline, "create", "configmap", "real")
	c.Kubectl(t, pipeline, "create", "configmap", "dry", "--dry-run=server")
	c.Kubectl(t, pipeline, "delete", "configmap", "real", "--dry-run=server")
	c.Kubectl(t, pipeline, "auth", "can-i", "get", "pods")

	config, err := clientcmd.BuildConfigFromFlags("", c.KubeconfigFor(t,
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"delete"}}))
	if err != nil {
		t.Fatal(err)
	}
	limited := kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps("default")
	_, err = limited.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "refused"}}, metav1.CreateOptions{})
	if !apierrors.IsForbidden(err) {
		t.Errorf("creating without the right gave %v", err)
	}
	if err := limited.Delete(t.Context(), "by-the-test", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}

	want := []testbed.Write{
		{Verb: "create", Resource: "configmaps", Namespace: "default", Name: "real"},
		{Verb: "delete", Resource: "configmaps", Namespace: "default", Name: "by-the-test"},
	}
	if got := c.Writes(t); !slices.Equal(got, want) {
		t.Errorf("the writes are %v, want %v", got, want)
	}
	if got := c.Get(t, "source.toolkit.fluxcd.io/v1", "GitRepository", "default", "any"); got != nil {
		t.Errorf("an object without a CRD is %v", got)
	}
}

func TestTheNodeTreatsPodsAsAKubeletWould(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t)
	pod := func(name, image, args string) string {
		return fmt.Sprintf("---\napiVersion: v1\nkind: Pod\nmetadata: {name: %s}\nspec: {containers: [{name: main, image: %q, args: [%s]}]}\n", name, image, args)
	}
	c.Apply(t, pod("plain", "app", "")+pod("stranded", "app", "")+
		pod("unpullable", testbed.UnpullableRegistry+"/app:v1", "")+
		pod("crashing", "ghcr.io/fluxcd/source-controller:v1.8.5", "--concurrent=many"))
	awaitPod := func(name string, holds func(corev1.ContainerStatus) bool) {
		t.Helper()
		testbed.Eventually(t, "the status of "+name, func() bool {
			live, err := c.Clientset.CoreV1().Pods("default").Get(t.Context(), name, metav1.GetOptions{})
			return err == nil && slices.ContainsFunc(live.Status.ContainerStatuses, holds)
		})
	}
	awaitPod("stranded", func(s corev1.ContainerStatus) bool { return s.Ready })
	awaitPod("unpullable", func(s corev1.ContainerStatus) bool {
		return s.State.Waiting != nil && s.State.Waiting.Reason == "ImagePullBackOff"
	})
	awaitPod("crashing", func(s corev1.ContainerStatus) bool { return s.RestartCount >= 2 && !s.Ready })
	c.Kubectl(t, "delete", "pod", "plain", "unpullable", "crashing", "--timeout=1m")

	c.KillNode(t)
	c.Kubectl(t, "delete", "pod", "stranded", "--wait=false")
	if nodes := c.Kubectl(t, "get", "nodes"); !strings.Contains(nodes, "NotReady") {
		t.Errorf("the node is not dead:\n%s", nodes)
	}
	if c.Get(t, "v1", "Pod", "default", "stranded") == nil {
		t.Error("a dead node removed its Pod")
	}
}

func TestAdmissionAndAggregationWork(t *testing.T) {
	t.Parallel()
	c := testbed.NewCluster(t, testbed.FakeControllers())
	c.Apply(t, `
apiVersion: v1
kind: ResourceQuota
metadata: {name: no-pods}
spec: {hard: {pods: "0"}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-secrets}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}]}
  validations: [{expression: "false", message: refused by policy}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-secrets}
spec: {policyName: no-secrets, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: down}
webhooks:
- name: down.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: default, name: absent}}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.down.example.com}
spec: {group: down.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 100, service: {namespace: default, name: absent}}
`)
	for command, refusal := range map[string]string{
		"run any --image=app --dry-run=server":                     "exceeded quota",
		"create secret generic any --dry-run=server":               "refused by policy",
		"create configmap any --dry-run=server":                    "failed calling webhook",
		"create serviceaccount any --namespace=absent":             "not found",
		"get --raw /apis/down.example.com/v1 --request-timeout=5s": "ServiceUnavailable",
	} {
		testbed.Eventually(t, "kubectl "+command+" to fail with: "+refusal, func() bool {
			_, err := c.TryKubectl(strings.Fields(command)...)
			return err != nil && strings.Contains(err.Error(), refusal)
		})
	}
}

// BenchmarkNewCluster times the start of a cluster. The processor time of its servers shows under time(1).
func BenchmarkNewCluster(b *testing.B) {
	for name, option := range map[string]testbed.ClusterOption{"APIOnly": testbed.APIOnly(), "WithNode": testbed.FakeControllers()} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				testbed.NewCluster(b, option)
			}
		})
	}
}
