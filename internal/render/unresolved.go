package render

import (
	"bytes"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/provider"
	kustypes "sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/resid"
	"sigs.k8s.io/yaml"
)

// tolerance says how much of a kustomization is given up because it may refer
// to objects that were left out. Build goes on to the next only after a failure.
type tolerance int

const (
	exact         tolerance = iota
	loosePatches            // a patch may match nothing; replacements and merged generators go
	resourcesOnly           // outside Flux's folder, only the lists of resources count
)

// pruner takes out of each kustomization what only Flux can resolve, so that
// kustomize never reaches for the network.
type pruner struct {
	files     *artifact
	tolerance tolerance
	leftOut   []string
}

var (
	remoteReference = regexp.MustCompile(`(?i)^(?:[^=\n]*=)?(?:[a-z+]+://|git::|gh:|[\w.-]+@[\w.-]+[:/]|github\.com[:/])`)
	// A builtin plugin's configuration can name files too.
	remoteInPlugin = regexp.MustCompile(`(?is)apiVersion\W+builtin.*https?://|https?://.*apiVersion\W+builtin`)
	pluginLoads    = regexp.MustCompile(`\b(?:paths?|files|envs?|replacements)"?:\s*[\[\s"'-]*(?:\S+\s+-\s+)*(?:path:\s*)?["']?(?:\S+=)?https?://`)
	userinfo       = regexp.MustCompile(`//[^/@]*@`)
)

const ciphertext = "ENC[AES256_GCM,"

func loadsRemotely(plugin []byte) bool {
	return bytes.Contains(plugin, []byte("builtin")) && remoteInPlugin.Match(plugin) && pluginLoads.Match(plugin)
}

func (p *pruner) edit(name string, content []byte) ([]byte, error) {
	if !isKustomization(name) {
		if loadsRemotely(content) {
			p.leftOut = append(p.leftOut, name)
			return nil, nil
		}
		return content, nil
	}
	var k kustypes.Kustomization
	if k.Unmarshal(content) != nil {
		return content, nil //nolint:nilerr // kustomize describes the mistake
	}
	k.FixKustomization()
	if err := checkInlineAliases(&k); err != nil {
		return nil, fmt.Errorf("a patch or plugin in %s %w", name, err)
	}
	folder := path.Dir(name)
	p.dropUnresolved(&k, folder)
	if p.tolerance >= loosePatches {
		p.loosen(&k, folder)
	}
	ofFlux := p.files.kind(path.Join(folder, syncFile)) == file || path.Base(folder) == ownFolder
	if p.tolerance == resourcesOnly && !ofFlux {
		k = kustypes.Kustomization{TypeMeta: k.TypeMeta, Resources: k.Resources, Namespace: k.Namespace, NamePrefix: k.NamePrefix, NameSuffix: k.NameSuffix}
	}
	if k.CheckEmpty() != nil {
		k.MetaData = &kustypes.ObjectMeta{Name: "empty"}
	}
	return yaml.Marshal(k)
}

func (p *pruner) dropUnresolved(k *kustypes.Kustomization, folder string) {
	unresolved := func(reference string) bool {
		name := path.Join(folder, reference)
		switch {
		case remoteReference.MatchString(reference):
			name = userinfo.ReplaceAllString(reference, "//")
		case loadsRemotely([]byte(reference)):
			name = path.Join(folder, kustomizationFile)
		case reference == "" || !p.files.tree.inSubmodule(name):
			return false
		}
		p.leftOut = append(p.leftOut, name)
		return true
	}
	unreadablePatch := func(reference string) bool {
		if unresolved(reference) {
			return true
		}
		encrypted := bytes.Contains(p.patchText(folder, reference), []byte(ciphertext))
		if encrypted {
			p.leftOut = append(p.leftOut, path.Join(folder, reference))
		}
		return encrypted
	}
	for _, list := range []*[]string{&k.Resources, &k.Components, &k.Crds, &k.Configurations, &k.Generators, &k.Transformers, &k.Validators} {
		*list = slices.DeleteFunc(*list, unresolved)
	}
	for _, list := range []*[]kustypes.Patch{&k.Patches, &k.PatchesJson6902} { //nolint:staticcheck // users still have it
		*list = slices.DeleteFunc(*list, func(patch kustypes.Patch) bool { return unreadablePatch(patch.Path) })
	}
	k.PatchesStrategicMerge = slices.DeleteFunc(k.PatchesStrategicMerge, //nolint:staticcheck // users still have it
		func(patch kustypes.PatchStrategicMerge) bool { return unreadablePatch(string(patch)) })
	k.Replacements = slices.DeleteFunc(k.Replacements, func(r kustypes.ReplacementField) bool { return unresolved(r.Path) })
	for _, generator := range generators(k) {
		generator.FileSources = slices.DeleteFunc(generator.FileSources, unresolved)
		generator.EnvSources = slices.DeleteFunc(generator.EnvSources, unresolved)
	}
	if unresolved(k.OpenAPI["path"]) {
		k.OpenAPI = nil
	}
}

func generators(k *kustypes.Kustomization) []*kustypes.GeneratorArgs {
	var all []*kustypes.GeneratorArgs
	for i := range k.ConfigMapGenerator {
		all = append(all, &k.ConfigMapGenerator[i].GeneratorArgs)
	}
	for i := range k.SecretGenerator {
		all = append(all, &k.SecretGenerator[i].GeneratorArgs)
	}
	return all
}

func (p *pruner) patchText(folder, reference string) []byte {
	content, _ := p.files.tree.ReadIfExists(path.Join(folder, reference))
	return content
}

// modernize rewrites patchesStrategicMerge, which is applied before patches, as patches.
func modernize(k *kustypes.Kustomization) {
	var patches []kustypes.Patch
	for _, old := range k.PatchesStrategicMerge { //nolint:staticcheck // users still have it
		if strings.Contains(string(old), "\n") || strings.HasPrefix(string(old), "{") {
			patches = append(patches, kustypes.Patch{Patch: string(old)})
		} else {
			patches = append(patches, kustypes.Patch{Path: string(old)})
		}
	}
	k.Patches, k.PatchesStrategicMerge = append(patches, k.Patches...), nil //nolint:staticcheck // users still have it
}

// loosen gives every patch a target, since only a patch with one may match nothing.
func (p *pruner) loosen(k *kustypes.Kustomization, folder string) {
	modernize(k)
	factory := provider.NewDefaultDepProvider().GetResourceFactory()
	var patches []kustypes.Patch
	for _, patch := range k.Patches {
		text := []byte(patch.Patch)
		if patch.Path != "" {
			text = p.patchText(folder, patch.Path)
		}
		if patch.Target != nil || checkAliases(text) != nil {
			patches = append(patches, patch)
			continue
		}
		documents, _ := factory.SliceFromBytes(text)
		for _, document := range documents {
			id := resid.NewResIdWithNamespace(document.GetGvk(), regexp.QuoteMeta(document.GetName()), document.GetNamespace())
			patches = append(patches, kustypes.Patch{Patch: document.MustYaml(), Target: &kustypes.Selector{ResId: id}, Options: patch.Options})
		}
	}
	k.Patches, k.Replacements, k.Vars = patches, nil, nil //nolint:staticcheck // users still have it
	extends := func(g kustypes.GeneratorArgs) bool { return g.Behavior == "merge" || g.Behavior == "replace" }
	k.ConfigMapGenerator = slices.DeleteFunc(k.ConfigMapGenerator, func(g kustypes.ConfigMapArgs) bool { return extends(g.GeneratorArgs) })
	k.SecretGenerator = slices.DeleteFunc(k.SecretGenerator, func(g kustypes.SecretArgs) bool { return extends(g.GeneratorArgs) })
}
