package render

import (
	"encoding/base64"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/fluxstrap/fluxstrap/internal/flux"
)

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
