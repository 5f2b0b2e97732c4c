package render

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/api/krusty"
	kustypes "sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/yaml"

	"github.com/fluxstrap/fluxstrap/internal/flux"
)

// Built is what Flux will apply from a folder, as far as can be known without it.
type Built struct {
	Objects []flux.Object
	// LeftOut names what only Flux can resolve: remote bases, submodules, encrypted patches.
	LeftOut []string
	read    Files
}

// Build does to a folder what kustomize-controller does.
func Build(tree *Tree, folder string) (*Built, error) {
	if tree.inSubmodule(folder) {
		return &Built{LeftOut: []string{folder}}, nil
	}
	var submodules []string
	if tree.kustomizationIn(folder) == "" {
		var resources, invalid []string
		resources, invalid, submodules = newArtifact(tree).scan(folder)
		if len(invalid) > 0 {
			return nil, fmt.Errorf("%s holds YAML that is no Kubernetes object, and Flux would fail on it:\n  %s\n"+
				"Move it away, name it in a .sourceignore, or give %[1]s a kustomization.yaml that lists the rest",
				folder, strings.Join(invalid, "\n  "))
		}
		if len(resources) == 0 {
			return &Built{LeftOut: submodules}, nil
		}
		for i, name := range resources {
			resources[i] = "./" + strings.TrimPrefix(name, folder+"/")
		}
		generated, err := yaml.Marshal(kustypes.Kustomization{Resources: resources})
		if err != nil {
			return nil, err
		}
		tree = tree.With(Files{path.Join(folder, kustomizationFile): generated})
	}

	var firstErr error
	for _, tolerance := range []tolerance{exact, loosePatches, resourcesOnly} {
		files := newArtifact(tree)
		pruner := &pruner{files: files, tolerance: tolerance}
		files.edit = pruner.edit
		objects, err := kustomize(files, folder)
		if err == nil {
			leftOut := slices.Compact(slices.Sorted(slices.Values(append(pruner.leftOut, submodules...))))
			return &Built{objects, leftOut, files.read}, nil
		}
		firstErr = cmp.Or(firstErr, files.unreadable, err)
		if len(pruner.leftOut) == 0 {
			break
		}
	}
	return nil, explainBuild(folder, firstErr)
}

// kustomize keeps global state.
var kustomizeLock sync.Mutex

func kustomize(files *artifact, folder string) (objects []flux.Object, err error) {
	kustomizeLock.Lock()
	defer kustomizeLock.Unlock()
	defer func() {
		if cause := recover(); cause != nil { // it panics on some malformed input
			err = errors.New(fmt.Sprint(cause))
		}
	}()
	options := &krusty.Options{LoadRestrictions: kustypes.LoadRestrictionsNone, PluginConfig: kustypes.DisabledPluginConfig()}
	result, err := krusty.MakeKustomizer(options).Run(files, path.Join(mount, folder))
	if err != nil {
		return nil, err
	}
	for _, resource := range result.Resources() {
		data, err := resource.MarshalJSON()
		object := &unstructured.Unstructured{}
		if err == nil {
			err = object.UnmarshalJSON(data)
		}
		if err != nil {
			return nil, fmt.Errorf("%s/%s: %s", resource.GetKind(), resource.GetName(), brief(err))
		}
		objects = append(objects, object)
	}
	return objects, nil
}

// filesWith names the files of the build that define an object of that API version and kind.
func (b *Built) filesWith(apiVersion, kind string) []string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(b.read)) {
		text := string(b.read[name])
		if path.Base(name) != componentsFile && strings.Contains(text, apiVersion) && strings.Contains(text, kind) {
			names = append(names, name)
		}
	}
	return names
}
