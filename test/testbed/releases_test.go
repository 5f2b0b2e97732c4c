package testbed

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/fluxcd/flux2/v2/pkg/manifestgen/install"
)

func TestTheReleaseRendersBackToTheBytesOfTheCLI(t *testing.T) {
	t.Parallel()
	for flags, change := range map[string]func(*install.Options){
		"": func(*install.Options) {},
		"--namespace=gitops --registry=registry.example.com/flux --components-extra=image-reflector-controller,image-automation-controller,source-watcher": func(o *install.Options) {
			o.Namespace, o.Registry = "gitops", "registry.example.com/flux"
			o.Components = append(o.Components, "image-reflector-controller", "image-automation-controller", "source-watcher")
		},
	} {
		files, err := readBundle(filepath.Join(Releases(t), FluxVersion, bundleName))
		must(t, err)
		dir := t.TempDir()
		must(t, writeFiles(dir, files))
		options := install.MakeDefaultOptions()
		options.Version = FluxVersion
		change(&options)
		got, err := install.Generate(options, dir)
		must(t, err)
		if want := Flux(t, nil, strings.Fields("install --export "+flags)...); got.Content != want {
			t.Errorf("with the flags %q the rendered release differs from the CLI's export", flags)
		}
	}
}

func TestAReleaseVariantHoldsItsEdit(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	ReleaseVariant(t, dir, "v2.8.9", func(files map[string]string) { files["policies.yaml"] = "edited" })
	files, err := readBundle(filepath.Join(dir, "v2.8.9", bundleName))
	must(t, err)
	if len(files) != 9 || files["policies.yaml"] != "edited" {
		t.Errorf("the variant has %d files, and its policies are %q", len(files), files["policies.yaml"])
	}
}
