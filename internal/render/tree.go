package render

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
)

// maxFile is the size limit of a file that is read from Git.
const maxFile = 32 << 20

// Tree is a commit's files with changes laid over them, read on demand.
type Tree struct {
	base    fs.FS
	changes Files
}

// NewTree reads a commit. A submodule has fs.ModeIrregular there.
func NewTree(commit fs.FS) *Tree { return &Tree{base: commit} }

// With returns the tree as it would be after more changes.
func (t *Tree) With(changes Files) *Tree {
	merged := Files{}
	maps.Copy(merged, t.changes)
	maps.Copy(merged, changes)
	return &Tree{t.base, merged}
}

type entryKind int

const (
	missing entryKind = iota
	file
	folder
	symlink // left out of Flux's artifacts
	submodule
)

func (t *Tree) kind(name string) entryKind {
	if content, changed := t.changes[name]; changed {
		if content == nil {
			return missing
		}
		return file
	}
	for changed, content := range t.changes {
		if content != nil && within(changed, name) {
			return folder
		}
	}
	info, err := fs.Lstat(t.base, name)
	switch {
	case err != nil:
		return missing
	case info.IsDir():
		return folder
	case info.Mode()&fs.ModeSymlink != 0:
		return symlink
	case info.Mode()&fs.ModeIrregular != 0:
		return submodule
	}
	return file
}

// within reports whether name is below a folder.
func within(name, folder string) bool {
	return name != folder && (folder == "." || strings.HasPrefix(name, folder+"/"))
}

// HasFolder reports whether Flux will find a folder there. What is inside a
// submodule cannot be seen, and counts as present.
func (t *Tree) HasFolder(name string) bool { return t.kind(name) == folder || t.inSubmodule(name) }

func (t *Tree) inSubmodule(name string) bool {
	for ; name != "." && fs.ValidPath(name); name = path.Dir(name) {
		if t.kind(name) == submodule {
			return true
		}
	}
	return false
}

func (t *Tree) checkWritable(name string) error {
	for ; name != "."; name = path.Dir(name) {
		if kind := t.kind(name); kind != missing && kind != folder {
			return fmt.Errorf("path: %s is a file, a link or a submodule in Git, so Flux's files cannot go below it", name)
		}
	}
	return nil
}

// ReadIfExists returns a file's content, or nil if there is no such file.
func (t *Tree) ReadIfExists(name string) ([]byte, error) {
	if content, changed := t.changes[name]; changed {
		return content, nil
	}
	info, err := fs.Lstat(t.base, name)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrInvalid), err == nil && !info.Mode().IsRegular():
		return nil, nil
	case err != nil:
		return nil, err
	case info.Size() > maxFile:
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", name, maxFile>>20)
	}
	content, err := fs.ReadFile(t.base, name)
	if content == nil && err == nil {
		content = []byte{}
	}
	return content, err
}

// children returns the paths directly in a folder, sorted.
func (t *Tree) children(folder string) []string {
	var names []string
	entries, _ := fs.ReadDir(t.base, folder) // the folder may be only in the changes
	for _, entry := range entries {
		names = append(names, path.Join(folder, entry.Name()))
	}
	for name := range t.changes {
		if within(name, folder) {
			for path.Dir(name) != folder {
				name = path.Dir(name)
			}
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// FilesUnder returns the paths of all files below a folder, sorted.
func (t *Tree) FilesUnder(name string) []string {
	var files []string
	for _, child := range t.children(name) {
		switch t.kind(child) {
		case file:
			files = append(files, child)
		case folder:
			files = append(files, t.FilesUnder(child)...)
		}
	}
	return files
}

// kustomizationIn returns the path of a folder's kustomization, or nothing.
func (t *Tree) kustomizationIn(folder string) string {
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		if name = path.Join(folder, name); t.kind(name) == file {
			return name
		}
	}
	return ""
}
