package testbed

import (
	"cmp"
	"context"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Kubectl runs kubectl as the test's admin and returns its standard output. The test fails if kubectl does.
func (c *Cluster) Kubectl(t T, args ...string) string {
	t.Helper()
	stdout, err := c.TryKubectl(args...)
	must(t, err)
	return stdout
}

// TryKubectl is Kubectl for a command that may fail. The error quotes its standard error.
func (c *Cluster) TryKubectl(args ...string) (string, error) { return c.kubectl("", args...) }

// Apply gives YAML documents to "kubectl apply".
func (c *Cluster) Apply(t T, yaml string) {
	t.Helper()
	// Validating on the client would have the server compute its OpenAPI documents, which is slow.
	_, err := c.kubectl(yaml, "apply", "--validate=false", "--filename=-")
	must(t, err)
}

func (c *Cluster) kubectl(stdin string, args ...string) (string, error) {
	cmd, err := command(c.dir, "kubectl", args...)
	if err != nil {
		return "", err
	}
	cmd.Dir = ""
	cmd.Env = append(cmd.Env, "KUBECONFIG="+c.AdminKubeconfig)
	cmd.Stdin = strings.NewReader(stdin)
	return output(cmd)
}

// Get returns an object, or nil if it or its kind does not exist.
func (c *Cluster) Get(t T, apiVersion, kind, namespace, name string) *unstructured.Unstructured {
	t.Helper()
	version, err := schema.ParseGroupVersion(apiVersion)
	must(t, err)
	served, err := c.Clientset.Discovery().ServerResourcesForGroupVersion(apiVersion)
	if apierrors.IsNotFound(err) {
		return nil
	}
	must(t, err)
	for _, resource := range served.APIResources {
		if resource.Kind != kind || strings.Contains(resource.Name, "/") {
			continue
		}
		if namespace = cmp.Or(namespace, "default"); !resource.Namespaced {
			namespace = ""
		}
		client := c.Dynamic.Resource(version.WithResource(resource.Name)).Namespace(namespace)
		object, err := client.Get(context.Background(), name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		must(t, err)
		return object
	}
	return nil
}
