package testbed_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/fluxstrap/fluxstrap/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func configMap(name string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + ", namespace: default}\n"
}

func TestTheFluxCLIBootstrapsAndAnApplicationArrivesFromGit(t *testing.T) {
	t.Parallel()
	g := testbed.SharedGitea(t)
	r := g.NewRepo(t)
	r.Commit(t, "main", map[string]string{"clusters/test/first.yaml": configMap("first")})
	c := testbed.NewCluster(t)

	testbed.Flux(t, c, "bootstrap", "git", "--silent", "--timeout=3m", "--path=clusters/test",
		"--url="+r.SSH, "--private-key-file="+writeFile(t, g.SSHKey))

	if c.Get(t, "v1", "ConfigMap", "default", "first") == nil {
		t.Fatal("the application did not arrive")
	}
	if files := r.Files(t, "main"); !slices.Contains(files, "clusters/test/flux-system/gotk-sync.yaml") {
		t.Fatalf("the CLI's files are not in Git: %v", files)
	}

	// The new Pods carry a flag and a feature gate that these controllers lack, as those of another Flux version may.
	for _, name := range []string{"source-controller", "kustomize-controller"} {
		c.Kubectl(t, "-n", "flux-system", "patch", "deployment", name, "--type=json", "--patch", `[
			{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--from-another-version=1"},
			{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--feature-gates=FromAnotherVersion=true"}]`)
	}
	c.Kubectl(t, "-n", "flux-system", "rollout", "status", "deployment", "--timeout=3m")
	r.Commit(t, "main", map[string]string{"clusters/test/first.yaml": testbed.Deleted, "clusters/test/second.yaml": configMap("second")})
	c.Kubectl(t, "-n", "flux-system", "annotate", "gitrepository", "flux-system", "reconcile.fluxcd.io/requestedAt=now", "--overwrite")
	testbed.Eventually(t, "the restarted controllers to apply the next commit", func() bool {
		return c.Get(t, "v1", "ConfigMap", "default", "second") != nil && c.Get(t, "v1", "ConfigMap", "default", "first") == nil
	})
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
