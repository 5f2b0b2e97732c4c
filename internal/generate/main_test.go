package main

import (
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/fluxstrap/fluxstrap/internal/config"
	"github.com/fluxstrap/fluxstrap/internal/release"
)

const root = "../.."

func generated(t *testing.T, path, image string) string {
	t.Helper()
	content, err := generate(files[path], image)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func TestNoGeneratedFileIsStale(t *testing.T) {
	for path := range files {
		if present, _ := os.ReadFile(root + "/" + path); string(present) != generated(t, path, pinnedImage(root)) {
			t.Errorf("%s is stale: run make generate", path)
		}
	}
}

func TestTheActionHasEveryInputAndNoDefaultButTheJobsToken(t *testing.T) {
	var action struct {
		Inputs map[string]struct{ Description, Default string }
	}
	if err := yaml.Unmarshal([]byte(generated(t, "action.yml", "")), &action); err != nil {
		t.Fatal(err)
	}
	defaults := map[string]string{"job-token": "${{ github.token }}"}
	for _, input := range config.Inputs() {
		got := action.Inputs[input.Name]
		if got.Description != input.Description() || got.Default != defaults[input.Name] {
			t.Errorf("%s is %+v", input.Name, got)
		}
		// The runner refuses the whole action for either.
		if strings.Contains(got.Description, "${{") || input.Name == "args" || input.Name == "entrypoint" {
			t.Errorf("GitHub does not allow %s: %s", input.Name, got.Description)
		}
	}
}

func TestAReleasePinsItsImageInTheActionAndTheTemplate(t *testing.T) {
	const image = "registry.example.com/fluxstrap:v1.0.0@sha256:abc"
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/action.yml", []byte(generated(t, "action.yml", image)), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := pinnedImage(dir); got != image {
		t.Errorf("the action uses %q", got)
	}
	for _, want := range []string{image, ""} {
		var header struct {
			Spec struct {
				Inputs struct{ Image struct{ Default *string } }
			}
		}
		if err := yaml.Unmarshal([]byte(generated(t, ".gitlab-ci-template.yml", want)), &header); err != nil {
			t.Fatal(err)
		}
		// Without a default GitLab requires the input.
		if got := header.Spec.Inputs.Image.Default; (got == nil) != (want == "") || got != nil && *got != want {
			t.Errorf("the template's default is %v, want %q", got, want)
		}
	}
}

func TestTheDockerfileAgreesWithTheCode(t *testing.T) {
	dockerfile, _ := os.ReadFile(root + "/Dockerfile")
	for _, want := range []string{"ARG FLUX_VERSION=" + release.DefaultVersion + "\n", "ARG FLUX_RELEASES=" + release.Upstream + "\n", " " + release.ImageFolder + "\n"} {
		if !strings.Contains(string(dockerfile), want) {
			t.Errorf("the Dockerfile lacks %q", want)
		}
	}
}
