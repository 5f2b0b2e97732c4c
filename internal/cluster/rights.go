package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fluxstrap/fluxstrap/internal/flux"
)

// Rights is a set of things that a run will ask of the API server.
type Rights map[right]struct{}

type right struct{ verb, group, resource, namespace string }

// Add records verbs on a kind. An empty namespace means the whole cluster.
func (r Rights) Add(kind schema.GroupVersionKind, namespace string, verbs ...string) {
	for _, verb := range verbs {
		r[right{verb, kind.Group, regular(kind).Resource, namespace}] = struct{}{}
	}
}

// AddFor records verbs on the built-in and Flux kinds among objects.
func (r Rights) AddFor(objects []flux.Object, verbs ...string) {
	for _, o := range objects {
		if kind := o.GroupVersionKind(); isRegular(kind) {
			r.Add(kind, o.GetNamespace(), verbs...)
		}
	}
}

// AddInstallation records verbs on every kind that Observe reads and a Flux consists of.
func (r Rights) AddInstallation(namespace string, verbs ...string) {
	for _, kind := range append([]schema.GroupVersionKind{flux.Deployment, flux.Secret, flux.GitRepository, flux.Kustomization}, namespacedKinds...) {
		r.Add(kind, namespace, verbs...)
	}
	for _, kind := range append([]schema.GroupVersionKind{flux.Namespace}, clusterKinds...) {
		r.Add(kind, "", verbs...)
	}
	r.Add(flux.Deployment, "", "list")
}

// CheckRights lists everything in rights that the credentials may not do.
func (c *Cluster) CheckRights(ctx context.Context, rights Rights) error {
	if len(rights) == 0 {
		return nil
	}
	if admin, err := c.allowed(ctx, right{"*", "*", "*", ""}); admin || err != nil {
		return err
	}
	missing, err := gather(ctx, slices.Collect(maps.Keys(rights)), func(ctx context.Context, r right) ([]right, error) {
		if allowed, err := c.allowed(ctx, r); allowed || err != nil {
			return nil, err
		}
		return []right{r}, nil
	})
	if err != nil || len(missing) == 0 {
		return err
	}
	verbs := map[string][]string{}
	for _, r := range missing {
		where := schema.GroupResource{Group: r.group, Resource: r.resource}.String()
		if r.namespace != "" {
			where += " in " + r.namespace
		}
		verbs[where] = append(verbs[where], r.verb)
	}
	var lines []string
	for _, where := range slices.Sorted(maps.Keys(verbs)) {
		lines = append(lines, where+": "+strings.Join(slices.Sorted(slices.Values(verbs[where])), ", "))
	}
	return fmt.Errorf("the kubeconfig's user lacks these rights:\n  %s\nGive it cluster-admin, which Flux's own role includes", strings.Join(lines, "\n  "))
}

func (c *Cluster) allowed(ctx context.Context, r right) (bool, error) {
	review := authorizationv1.SelfSubjectAccessReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "authorization.k8s.io/v1", Kind: "SelfSubjectAccessReview"},
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: r.verb, Group: r.group, Resource: r.resource, Namespace: r.namespace},
		},
	}
	data, err := json.Marshal(review)
	if err == nil {
		data, err = c.raw.Post().AbsPath("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews").
			SetHeader("Content-Type", "application/json").Body(data).Do(ctx).Raw()
	}
	if err == nil {
		err = json.Unmarshal(data, &review)
	}
	if err != nil {
		return false, fmt.Errorf("cannot ask the cluster for the user's rights: %w", err)
	}
	return review.Status.Allowed, nil
}

// lacksRight tells the authorizer's refusal from that of an admission rule,
// which has the same status and is a real answer to a dry run.
func lacksRight(err error) bool {
	return apierrors.IsForbidden(err) &&
		(strings.Contains(err.Error(), `" cannot `) || strings.Contains(err.Error(), "RBAC permissions not currently held"))
}

// refersToMissingRole recognises the refusal of a binding whose role the same run will create.
func refersToMissingRole(err error) bool {
	return apierrors.IsForbidden(err) && strings.HasSuffix(err.Error(), "not found")
}
