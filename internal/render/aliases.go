package render

import (
	"bytes"
	"errors"
	"slices"
	"unicode"

	yamlv3 "go.yaml.in/yaml/v3"
	kustypes "sigs.k8s.io/kustomize/api/types"
)

const maxExpandedNodes = 2_000_000

// mayHaveAnchor spares nearly every file a second parse.
func mayHaveAnchor(content []byte) bool {
	for {
		_, after, found := bytes.Cut(content, []byte("&"))
		if !found || len(after) == 0 {
			return false
		}
		if c := after[0]; c == '_' || c == '-' || c == 0 || unicode.IsLetter(rune(c)) || unicode.IsDigit(rune(c)) { // 0 is UTF-16
			return true
		}
		content = after
	}
}

// checkAliases refuses YAML whose aliases would expand without bound: kustomize
// expands them with no limit of its own.
func checkAliases(content []byte) error {
	if !mayHaveAnchor(content) {
		return nil
	}
	sizes := map[*yamlv3.Node]int{}
	var size func(*yamlv3.Node) int
	size = func(node *yamlv3.Node) int {
		if known, ok := sizes[node]; ok {
			return known
		}
		sizes[node] = maxExpandedNodes // an alias inside its own anchor never ends
		total := 1 + len(node.Value)/64
		if node.Alias != nil {
			total += size(node.Alias)
		}
		for _, child := range node.Content {
			total = min(total+size(child), maxExpandedNodes)
		}
		sizes[node] = total
		return total
	}
	decoder := yamlv3.NewDecoder(bytes.NewReader(content))
	for total := 0; total < maxExpandedNodes; {
		var document yamlv3.Node
		if decoder.Decode(&document) != nil {
			return nil // the end, or a mistake that kustomize will describe
		}
		total += size(&document)
	}
	return errors.New("grows past the limit of two million values when its aliases are expanded")
}

// checkInlineAliases does the same for the YAML that a kustomization holds as text.
func checkInlineAliases(k *kustypes.Kustomization) error {
	texts := slices.Concat(k.Generators, k.Transformers, k.Validators)
	for _, patch := range slices.Concat(k.Patches, k.PatchesJson6902) { //nolint:staticcheck // users still have it
		texts = append(texts, patch.Patch)
	}
	for _, patch := range k.PatchesStrategicMerge { //nolint:staticcheck // users still have it
		texts = append(texts, string(patch))
	}
	for _, text := range texts {
		if err := checkAliases([]byte(text)); err != nil {
			return err
		}
	}
	return nil
}
