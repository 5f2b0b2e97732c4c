package flux

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/fluxcd/cli-utils/pkg/object"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Spec returns a Kustomization's spec; of nil, an empty one.
func Spec(kustomization Object) kustomizev1.KustomizationSpec {
	return View[struct {
		Spec kustomizev1.KustomizationSpec `json:"spec"`
	}](kustomization).Spec
}

// Path returns a Kustomization's folder as a/b, or "." for the root.
func Path(kustomization Object) string {
	return path.Clean(strings.TrimLeft(Spec(kustomization).Path, "/"))
}

// SourceOf names a Kustomization's source.
func SourceOf(kustomization Object) ID {
	ref := Spec(kustomization).SourceRef
	return ID{GitRepository.Group, ref.Kind, cmp.Or(ref.Namespace, kustomization.GetNamespace()), ref.Name}
}

// Dependencies names what a Kustomization or a HelmRelease depends on.
func Dependencies(o Object) []ID {
	view := View[struct {
		Spec struct {
			DependsOn []struct {
				Name      string `json:"name"`
				Namespace string `json:"namespace"`
			} `json:"dependsOn"`
		} `json:"spec"`
	}](o)
	var ids []ID
	for _, d := range view.Spec.DependsOn {
		ids = append(ids, NewID(o.GroupVersionKind(), cmp.Or(d.Namespace, o.GetNamespace()), d.Name))
	}
	return ids
}

// Inventory returns what a Kustomization has applied, as bare identities.
func Inventory(kustomization Object) []Object {
	view := View[struct {
		Status struct {
			Inventory kustomizev1.ResourceInventory `json:"inventory"`
		} `json:"status"`
	}](kustomization)
	var objects []Object
	for _, entry := range view.Status.Inventory.Entries {
		if id, err := object.ParseObjMetadata(entry.ID); err == nil {
			kind := schema.GroupVersionKind{Group: id.GroupKind.Group, Version: entry.Version, Kind: id.GroupKind.Kind}
			objects = append(objects, New(kind, id.Namespace, id.Name))
		}
	}
	return objects
}

// Levels sorts objects so that each comes in a later level than all it needs.
// Needs outside the list, and the edge that closes a cycle, are passed over.
func Levels(objects []Object, needs func(Object) []ID) [][]Object {
	byID := make(map[ID]Object, len(objects))
	for _, o := range objects {
		byID[IDOf(o)] = o
	}
	depths := map[ID]int{}
	var depthOf func(id ID) int
	depthOf = func(id ID) int {
		if depth, known := depths[id]; known {
			return depth
		}
		depths[id] = -1
		depth := 0
		for _, need := range needs(byID[id]) {
			if byID[need] != nil {
				depth = max(depth, depthOf(need)+1)
			}
		}
		depths[id] = depth
		return depth
	}
	levels := make([][]Object, len(objects))
	for _, o := range objects {
		depth := depthOf(IDOf(o))
		levels[depth] = append(levels[depth], o)
	}
	return slices.DeleteFunc(levels, func(level []Object) bool { return len(level) == 0 })
}
