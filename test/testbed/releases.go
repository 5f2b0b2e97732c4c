package testbed

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/fluxstrap/fluxstrap/test/tools"
)

// FluxVersion is the version of the flux CLI, and of the release in Releases.
const FluxVersion = "v2.8.8"

const bundleName = "manifests.tar.gz"

// Releases returns a folder laid out like Flux's release downloads, holding FluxVersion. It is shared: do not write to it.
func Releases(t T) string {
	t.Helper()
	dir, err := sharedReleases()
	must(t, err)
	return dir
}

// The flux CLI carries its release's manifests, so undoing what it does to them gives that release without a download.
var sharedReleases = sync.OnceValues(func() (string, error) {
	// Raise the number with any change to what is written.
	return tools.Cached("releases-1-"+FluxVersion, func(dir string) error {
		files, err := exportBundle("image-reflector-controller,image-automation-controller")
		if err != nil {
			return err
		}
		// Apart, because it adds a feature gate to two other controllers.
		watcher, err := exportBundle("source-watcher")
		if err != nil {
			return err
		}
		files["source-watcher.yaml"] = watcher["source-watcher.yaml"]
		return writeRelease(dir, FluxVersion, files)
	})
})

func exportBundle(extra string) (map[string]string, error) {
	cmd, err := command(os.TempDir(), "flux", "install", "--export", "--registry=fluxcd", "--components-extra="+extra)
	if err != nil {
		return nil, err
	}
	export, err := output(cmd)
	if err != nil {
		return nil, err
	}
	if !strings.Contains(export, "# Flux Version: "+FluxVersion+"\n") {
		return nil, fmt.Errorf("%s is not the flux CLI %s: put that version on PATH, or install micromamba", cmd.Path, FluxVersion)
	}
	files := map[string]string{}
	for document := range strings.SplitSeq(export, "\n---\n") {
		var object unstructured.Unstructured
		if err := yaml.Unmarshal([]byte(document), &object); err != nil {
			return nil, err
		}
		if object.GetKind() == "Namespace" {
			continue
		}
		file := unrender(&object)
		text, err := yaml.Marshal(object.Object)
		if err != nil {
			return nil, err
		}
		if files[file] != "" {
			files[file] += "---\n"
		}
		files[file] += string(text)
	}
	return files, nil
}

// unrender takes off what rendering adds to an object, and returns the bundle's file that it belongs in.
func unrender(object *unstructured.Unstructured) (file string) {
	object.SetNamespace("")
	for _, label := range []string{"app.kubernetes.io/instance", "app.kubernetes.io/version"} {
		unstructured.RemoveNestedField(object.Object, "metadata", "labels", label)
		unstructured.RemoveNestedField(object.Object, "spec", "template", "metadata", "labels", label)
	}
	unstructured.RemoveNestedField(object.Object, "spec", "template", "spec", "nodeSelector")
	if component := object.GetLabels()["app.kubernetes.io/component"]; component != "" {
		return component + ".yaml"
	}
	if object.GetKind() == "NetworkPolicy" {
		return "policies.yaml"
	}
	const suffix = "-flux-system"
	object.SetName(strings.TrimSuffix(object.GetName(), suffix))
	if role, ok := object.Object["roleRef"].(map[string]any); ok {
		role["name"] = strings.TrimSuffix(fmt.Sprint(role["name"]), suffix)
	}
	return "rbac.yaml"
}

// ReleaseVariant writes a copy of FluxVersion into dir as another version, after edit (if not nil) has changed its files.
func ReleaseVariant(t T, dir, version string, edit func(files map[string]string)) {
	t.Helper()
	files, err := readBundle(filepath.Join(Releases(t), FluxVersion, bundleName))
	must(t, err)
	if edit != nil {
		edit(files)
	}
	must(t, writeRelease(dir, version, files))
}

// PublishedReleases returns a folder of Flux's own release bundles, kept beside the project. Without it the test is skipped.
func PublishedReleases(t interface {
	T
	Skipf(format string, args ...any)
},
) string {
	t.Helper()
	root, err := tools.ModuleRoot()
	must(t, err)
	dir := filepath.Join(root, "..", "shared", "flux-releases")
	if _, err := os.Stat(dir); err != nil {
		t.Skipf("skipped: this test needs Flux's published bundles in %s", dir)
	}
	return dir
}

func writeRelease(dir, version string, files map[string]string) error {
	var bundle bytes.Buffer
	compressor := gzip.NewWriter(&bundle)
	archive := tar.NewWriter(compressor)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(files[name]))}); err != nil {
			return err
		}
		if _, err := io.WriteString(archive, files[name]); err != nil {
			return err
		}
	}
	number := strings.TrimPrefix(version, "v")
	dir = filepath.Join(dir, "v"+number)
	if err := errors.Join(archive.Close(), compressor.Close(), os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	checksums := fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(bundle.Bytes()), bundleName)
	return errors.Join(
		os.WriteFile(filepath.Join(dir, bundleName), bundle.Bytes(), 0o644),
		os.WriteFile(filepath.Join(dir, "flux_"+number+"_checksums.txt"), checksums, 0o644))
}

func readBundle(path string) (map[string]string, error) {
	bundle, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	plain, err := gzip.NewReader(bytes.NewReader(bundle))
	if err != nil {
		return nil, err
	}
	files := map[string]string{}
	for archive := tar.NewReader(plain); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		}
		if err != nil {
			return nil, err
		}
		content, err := io.ReadAll(archive)
		if err != nil {
			return nil, err
		}
		files[header.Name] = string(content)
	}
}
