package render

import (
	"encoding/base64"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/ssa/normalize"
	ssautils "github.com/fluxcd/pkg/ssa/utils"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/fluxstrap/fluxstrap/internal/flux"
)

// Desired is the build of the cluster's folder.
type Desired struct {
	*Built
	// Own are the objects that make up Flux, with the user's patches, exactly as
	// kustomize-controller would send them.
	Own []flux.Object
}

// Desire builds the cluster's folder in the tree that Flux will see, and takes
// Flux's own objects from the result. It refuses what Flux would fail on. A
// detached Flux is not in that tree, and is built apart, from rendered.
func Desire(spec Spec, rendered, followed *Tree) (*Desired, error) {
	c := spec.Config
	built, err := Build(followed, c.Git.Path)
	if err != nil {
		return nil, err
	}
	withFlux := built
	if spec.Detached {
		if withFlux, err = Build(rendered, spec.folder()); err != nil {
			return nil, err
		}
		if err := checkDetached(spec, built, withFlux); err != nil {
			return nil, err
		}
	}
	own := flux.Filter(withFlux.Objects, func(o flux.Object) bool { return isOwn(spec, o) })
	if err := checkComplete(spec, followed, own); err != nil {
		return nil, err
	}
	if spec.Detached {
		built.Objects = append(built.Objects, own...)
	}
	own = append(neededBy(flux.OfKind(own, flux.Deployment), built.Objects, own), own...)
	if err := errors.Join(checkAPIVersions(built, own, spec.Version), checkSchema(spec, own)); err != nil {
		return nil, err
	}

	if !spec.Detached {
		if common := flux.Spec(flux.Find(own, flux.RootID(c.Flux.Namespace))).CommonMetadata; common != nil {
			ssautils.SetCommonMetadata(own, common.Labels, common.Annotations)
		}
		ssautils.SetCommonMetadata(own, map[string]string{flux.LabelOwnerName: c.Flux.Namespace, flux.LabelOwnerNamespace: c.Flux.Namespace}, nil)
	}
	if err := normalize.UnstructuredList(own); err != nil {
		return nil, err
	}
	return &Desired{built, own}, nil
}

func isOwn(spec Spec, o flux.Object) bool {
	namespace := spec.Config.Flux.Namespace
	id, labels := flux.IDOf(o), o.GetLabels()
	switch {
	case id.Is(flux.Namespace):
		return id.Name == namespace && spec.Config.Flux.CreateNamespace
	case flux.IsAPIGroup(id.Group):
		return id == flux.RootID(namespace) || id == flux.SourceID(namespace) || id.Namespace == namespace && flux.MadeByTool(o)
	}
	return labels[flux.LabelPartOf] == "flux" && !encrypted(o) && (id.Namespace == namespace || id.Namespace == "")
}

// checkComplete refuses a build from which Flux would prune itself.
func checkComplete(spec Spec, tree *Tree, own []flux.Object) error {
	c := spec.Config
	namespace := c.Flux.Namespace
	var lacking []string
	for _, id := range []flux.ID{
		flux.NewID(flux.CRD, "", "gitrepositories."+flux.GitRepository.Group),
		flux.NewID(flux.CRD, "", "kustomizations."+flux.Kustomization.Group),
		flux.NewID(flux.Deployment, namespace, "source-controller"),
		flux.NewID(flux.Deployment, namespace, "kustomize-controller"),
		flux.SourceID(namespace), flux.RootID(namespace),
	} {
		if flux.Find(own, id) == nil {
			lacking = append(lacking, id.String())
		}
	}
	if len(lacking) == 0 {
		return nil
	}
	if parent := tree.kustomizationIn(c.Git.Path); parent != "" && !slices.ContainsFunc(own, func(o flux.Object) bool { return !flux.Is(o, flux.Namespace) }) {
		return fmt.Errorf("%s (at %s) leaves out Flux's folder, so Flux would prune itself.\nAdd this line under its resources:\n  - %s", parent, spec.Ref, namespace)
	}
	return fmt.Errorf("the build of %s lacks %s, so Flux would prune itself.\n%s must list %s and %s under resources, and nothing may rename or delete those objects",
		c.Git.Path, strings.Join(lacking, ", "), path.Join(spec.folder(), kustomizationFile), componentsFile, syncFile)
}

// checkDetached refuses a ref that brings its own copy of Flux, which would undo the tool's.
func checkDetached(spec Spec, followed, rendered *Built) error {
	for _, o := range followed.Objects {
		if id := flux.IDOf(o); !id.Is(flux.Namespace) && isOwn(spec, o) && flux.Find(rendered.Objects, id) != nil {
			return fmt.Errorf("git-write is none, and %s defines %s at %s, so Flux would undo this run.\nTake it out of Git, or use git-write: push",
				spec.Config.Git.Path, id, spec.Ref)
		}
	}
	return nil
}

// neededBy returns the user's objects without which the patched controllers
// cannot start, and which Flux therefore cannot be left to apply.
func neededBy(deployments, all, own []flux.Object) []flux.Object {
	needed := map[flux.ID]bool{}
	for _, deployment := range deployments {
		need := func(kind, name string) {
			needed[flux.ID{Kind: kind, Namespace: deployment.GetNamespace(), Name: name}] = true
		}
		pod := flux.View[appsv1.Deployment](deployment).Spec.Template.Spec
		needed[flux.ID{Group: "scheduling.k8s.io", Kind: "PriorityClass", Name: pod.PriorityClassName}] = true
		need("ServiceAccount", pod.ServiceAccountName)
		for _, secret := range pod.ImagePullSecrets {
			need("Secret", secret.Name)
		}
		for _, volume := range pod.Volumes {
			volumeNeeds(volume, need)
		}
		for _, container := range append(pod.InitContainers, pod.Containers...) {
			containerNeeds(container, need)
		}
	}
	return flux.Filter(all, func(o flux.Object) bool { return needed[flux.IDOf(o)] && !slices.Contains(own, o) && !encrypted(o) })
}

func volumeNeeds(volume corev1.Volume, need func(kind, name string)) {
	switch {
	case volume.ConfigMap != nil:
		need("ConfigMap", volume.ConfigMap.Name)
	case volume.Secret != nil:
		need("Secret", volume.Secret.SecretName)
	case volume.PersistentVolumeClaim != nil:
		need("PersistentVolumeClaim", volume.PersistentVolumeClaim.ClaimName)
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			if source.ConfigMap != nil {
				need("ConfigMap", source.ConfigMap.Name)
			} else if source.Secret != nil {
				need("Secret", source.Secret.Name)
			}
		}
	}
}

func containerNeeds(container corev1.Container, need func(kind, name string)) {
	for _, from := range container.EnvFrom {
		if from.ConfigMapRef != nil {
			need("ConfigMap", from.ConfigMapRef.Name)
		} else if from.SecretRef != nil {
			need("Secret", from.SecretRef.Name)
		}
	}
	for _, variable := range container.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
		case from.ConfigMapKeyRef != nil:
			need("ConfigMap", from.ConfigMapKeyRef.Name)
		case from.SecretKeyRef != nil:
			need("Secret", from.SecretKeyRef.Name)
		}
	}
}

// encrypted reports whether an object is a SOPS file, or was generated from one.
func encrypted(o flux.Object) bool {
	data, _ := o.Object["data"].(map[string]any)
	for _, value := range data {
		text, _ := value.(string)
		decoded, _ := base64.StdEncoding.DecodeString(text)
		if strings.Contains(text+string(decoded), ciphertext) {
			return true
		}
	}
	return o.Object["sops"] != nil
}
