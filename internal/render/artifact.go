package render

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/sourceignore"
	"github.com/fluxcd/pkg/sourceignore/gitignore"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/provider"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// mount is where kustomize sees the repository. It is not the root, so that a
// path that climbs out of the repository stays out.
const mount = "/repository"

// artifact shows kustomize a Tree as source-controller would pack it, without
// ignored files and links. It has no disk behind it, so a build can read
// nothing outside the repository.
type artifact struct {
	filesys.FileSystem // in memory and empty, for the calls that a build never makes
	tree               *Tree
	patterns           map[string][]gitignore.Pattern
	// edit may change a kustomization on its way to kustomize.
	edit func(name string, content []byte) ([]byte, error)
	read Files
	// unreadable is the first failure to read a file. Of a kustomization, kustomize would say that there is none.
	unreadable error
}

func newArtifact(tree *Tree) *artifact {
	return &artifact{FileSystem: filesys.MakeFsInMemory(), tree: tree, patterns: map[string][]gitignore.Pattern{}, read: Files{}}
}

func (a *artifact) kind(name string) entryKind {
	kind := a.tree.kind(name)
	if kind == symlink || kind == file && a.ignored(name) {
		return missing
	}
	return kind
}

// ignored applies the .sourceignore files above a file, or without any, Flux's defaults.
func (a *artifact) ignored(name string) bool {
	if _, generated := a.tree.changes[name]; generated && isKustomization(name) {
		return false
	}
	matcher := defaultIgnores
	if patterns := a.patternsIn(path.Dir(name)); len(patterns) > 0 {
		matcher = sourceignore.NewMatcher(patterns)
	}
	return matcher.Match(strings.Split(name, "/"), false)
}

var defaultIgnores = sourceignore.NewDefaultMatcher(nil, nil)

func (a *artifact) patternsIn(folder string) []gitignore.Pattern {
	patterns, known := a.patterns[folder]
	if known {
		return patterns
	}
	var domain []string
	if folder != "." {
		patterns, domain = a.patternsIn(path.Dir(folder)), strings.Split(folder, "/")
	}
	content, _ := a.tree.ReadIfExists(path.Join(folder, sourceignore.IgnoreFile))
	a.patterns[folder] = slices.Concat(patterns, sourceignore.ReadPatterns(bytes.NewReader(content), domain))
	return a.patterns[folder]
}

func isKustomization(name string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), path.Base(name))
}

// locate turns one of kustomize's paths into the tree's.
func (a *artifact) locate(mounted string) (string, entryKind) {
	name, inside := strings.CutPrefix(path.Clean(mounted)+"/", mount+"/")
	if !inside {
		return "", missing
	}
	name = path.Clean(name)
	return name, a.kind(name)
}

func (a *artifact) Exists(mounted string) bool {
	_, kind := a.locate(mounted)
	return kind != missing
}

func (a *artifact) IsDir(mounted string) bool {
	_, kind := a.locate(mounted)
	return kind == folder
}

func (a *artifact) CleanedAbs(mounted string) (filesys.ConfirmedDir, string, error) {
	mounted = path.Clean(mounted)
	switch _, kind := a.locate(mounted); kind {
	case folder:
		return filesys.ConfirmedDir(mounted), "", nil
	case file:
		return filesys.ConfirmedDir(path.Dir(mounted)), path.Base(mounted), nil
	}
	return "", "", &fs.PathError{Op: "open", Path: mounted, Err: fs.ErrNotExist}
}

func (a *artifact) ReadFile(mounted string) ([]byte, error) {
	name, kind := a.locate(mounted)
	if kind != file {
		return nil, &fs.PathError{Op: "open", Path: mounted, Err: fs.ErrNotExist}
	}
	content, err := a.load(name)
	a.unreadable = cmp.Or(a.unreadable, err)
	return content, err
}

func (a *artifact) load(name string) ([]byte, error) {
	content, err := a.tree.ReadIfExists(name)
	if err != nil {
		return nil, err
	}
	if err := checkAliases(content); err != nil {
		return nil, fmt.Errorf("%s %w", name, err)
	}
	a.read[name] = content
	return a.edit(name, content)
}

// scan lists what Flux takes from a folder without a kustomization: every YAML
// file, and every folder that has a kustomization.
func (a *artifact) scan(name string) (resources, invalid, submodules []string) {
	factory := provider.NewDefaultDepProvider().GetResourceFactory()
	var walk func(string)
	walk = func(parent string) {
		for _, child := range a.tree.children(parent) {
			switch kind, extension := a.kind(child), path.Ext(child); {
			case kind == submodule:
				submodules = append(submodules, child)
			case kind == folder && a.kind(a.tree.kustomizationIn(child)) == file:
				resources = append(resources, child)
			case kind == folder:
				walk(child)
			case kind == file && (extension == ".yaml" || extension == ".yml"):
				content, err := a.tree.ReadIfExists(child)
				if err == nil {
					err = checkAliases(content)
				}
				if err == nil {
					_, err = factory.SliceFromBytes(content)
				}
				if err != nil {
					invalid = append(invalid, child+": "+brief(err))
				}
				resources = append(resources, child)
			}
		}
	}
	walk(name)
	return resources, invalid, submodules
}

// brief keeps kustomize from quoting the file, which may hold a secret.
func brief(err error) string {
	if text := err.Error(); !strings.Contains(text, "missing ") {
		first, _, _ := strings.Cut(text, "\n")
		return first
	}
	return "it lacks apiVersion, kind or metadata.name"
}
