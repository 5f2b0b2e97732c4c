package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"

	"github.com/fluxstrap/fluxstrap/internal/pasted"
)

// document is an input that takes YAML, its base64 or the path of a file.
func document[T any](field *T, parse func(content string) (T, error)) Value {
	looksRight := func(s string) bool {
		return strings.ContainsAny(s, ":[{#") || strings.Contains(strings.TrimRight(s, "="), "=")
	}
	return Value{set: func(raw string) error {
		content, ok := pasted.Unwrap([]byte(raw), looksRight)
		if path := trim(raw); !ok && pasted.CouldBePath(path) {
			data, err := pasted.ReadFile(path, MaxInput)
			if err == nil {
				content, _ = pasted.Unwrap(data, looksRight)
			} else if !strings.HasSuffix(path, "=") { // NAME= is an empty variable
				return fmt.Errorf("is neither YAML nor a readable file: %w", err)
			}
		}
		value, err := parse(content)
		*field = value
		return err
	}}
}

// decodeList reads a YAML list, which may also come as a single item, under
// the input's own name, or spread over several documents.
func decodeList(content, name string) ([]json.RawMessage, error) {
	var items []json.RawMessage
	decoder := yamlv3.NewDecoder(strings.NewReader(content))
	for {
		var doc any
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return items, nil
		} else if err != nil {
			return nil, fmt.Errorf("is not valid YAML: %w", err)
		}
		if wrapper, ok := doc.(map[string]any); ok && len(wrapper) == 1 && wrapper[name] != nil {
			doc = wrapper[name]
		}
		entries, isList := doc.([]any)
		if !isList && doc != nil {
			entries = []any{doc}
		}
		size := 0
		for _, entry := range entries {
			if size += expandedSize(entry); size > 4*MaxInput {
				return nil, fmt.Errorf("grows past the limit of %d MiB when its aliases are expanded", 4*MaxInput>>20)
			}
			item, err := json.Marshal(entry)
			if err != nil || item[0] != '{' {
				return nil, fmt.Errorf("entry %d is not a map with text keys", len(items)+1)
			}
			items = append(items, item)
		}
	}
}

func expandedSize(value any) int {
	size := 1
	switch v := value.(type) {
	case string:
		size += len(v)
	case []any:
		for _, item := range v {
			size += expandedSize(item)
		}
	case map[string]any:
		for key, item := range v {
			size += len(key) + expandedSize(item)
		}
	}
	return size
}

// Patch is an entry of a kustomization's patches.
type Patch struct {
	Patch   string          `json:"patch"`
	Target  *PatchTarget    `json:"target,omitempty"`
	Options map[string]bool `json:"options,omitempty"`
}

// PatchTarget selects the objects that a Patch changes.
type PatchTarget struct {
	Group              string `json:"group,omitempty"`
	Version            string `json:"version,omitempty"`
	Kind               string `json:"kind,omitempty"`
	Name               string `json:"name,omitempty"`
	Namespace          string `json:"namespace,omitempty"`
	LabelSelector      string `json:"labelSelector,omitempty"`
	AnnotationSelector string `json:"annotationSelector,omitempty"`
}

func parsePatches(content string) ([]Patch, error) {
	items, err := decodeList(content, "patches")
	if err != nil {
		return nil, err
	}
	var patches []Patch
	for i, item := range items {
		var entry struct {
			Patch
			Body json.RawMessage `json:"patch"`
		}
		decoder := json.NewDecoder(bytes.NewReader(item))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&entry); err != nil {
			return nil, fmt.Errorf("entry %d: %s. An entry has patch, and may have target and options", i+1, strings.TrimPrefix(err.Error(), "json: "))
		}
		patch := entry.Patch
		if len(entry.Body) > 0 && json.Unmarshal(entry.Body, &patch.Patch) != nil {
			// The | after patch: was left out, so the patch arrived as YAML and not as text.
			body, err := yaml.JSONToYAML(entry.Body)
			if err != nil {
				return nil, fmt.Errorf("entry %d: %w", i+1, err)
			}
			patch.Patch = string(body)
		}
		if strings.TrimSpace(patch.Patch) == "" {
			return nil, fmt.Errorf("entry %d has no patch", i+1)
		}
		patches = append(patches, patch)
	}
	return patches, nil
}

var (
	variableName = regexp.MustCompile(`^[_a-zA-Z][_a-zA-Z0-9]*$`)
	assignment   = regexp.MustCompile(`^(?:export\s+)?([^\s:=]+)\s*=\s*(.*)$`)
)

func parseVariables(content string) (map[string]string, error) {
	variables, isDotenv := parseAssignments(content)
	if !isDotenv {
		// Nodes keep 1.10 and 007 as they were typed.
		var nodes map[string]yamlv3.Node
		if err := yamlv3.Unmarshal([]byte(content), &nodes); err != nil {
			return nil, fmt.Errorf("is neither a YAML map nor NAME=value lines: %w", err)
		}
		variables = make(map[string]string, len(nodes))
		for name, node := range nodes {
			if node.Kind != yamlv3.ScalarNode {
				return nil, fmt.Errorf("%q must be a single value", name)
			}
			variables[name] = node.Value
		}
	}
	for name := range variables {
		if !variableName.MatchString(name) {
			return nil, fmt.Errorf("%q is not a name that Flux substitutes: use letters, digits and _", name)
		}
	}
	return variables, nil
}

func parseAssignments(content string) (map[string]string, bool) {
	variables := map[string]string{}
	for line := range strings.Lines(content) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		match := assignment.FindStringSubmatch(line)
		if match == nil {
			return nil, false
		}
		value := match[2]
		if len(value) >= 2 && value[0] == value[len(value)-1] && (value[0] == '"' || value[0] == '\'') {
			value = value[1 : len(value)-1]
		}
		variables[match[1]] = value
	}
	return variables, true
}
