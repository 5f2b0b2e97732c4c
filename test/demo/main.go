// Command demo shows fluxstrap's main job against real servers on loopback.
package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/fluxstrap/fluxstrap/test/testbed"
)

const application = `apiVersion: apps/v1
kind: Deployment
metadata: {name: shop, namespace: default}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec: {containers: [{name: shop, image: example.com/shop}]}
`

func main() {
	if err := testbed.Standalone(demo); err != nil {
		fmt.Fprintln(os.Stderr, "The demo failed:", err)
		os.Exit(1)
	}
}

func say(text string) { fmt.Printf("\n#### %s\n", text) }

func demo(t testbed.T) {
	say("Building fluxstrap, and starting Gitea with an empty repository")
	testbed.Binary(t)
	git := testbed.SharedGitea(t)
	repo := git.NewRepo(t)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	env := map[string]string{
		"FLUXSTRAP_KUBECONFIG": kubeconfig, "FLUXSTRAP_PATH": "clusters/demo",
		"FLUXSTRAP_GIT_URL": repo.HTTPS, "FLUXSTRAP_GIT_TOKEN": git.Token, "FLUXSTRAP_GIT_CA": git.CA, "FLUXSTRAP_KNOWN_HOSTS": git.KnownHosts,
		"FLUXSTRAP_FLUX_VERSION": testbed.FluxVersion, "FLUXSTRAP_FLUX_RELEASES": testbed.Releases(t),
	}
	fluxstrap := func(command string) {
		fmt.Println("$ fluxstrap", command)
		running, shown := testbed.Start(t, env, command), 0
		testbed.Eventually(t, "fluxstrap has ended", func() bool {
			ended, log := running.Exited(), running.Stderr()
			fmt.Print(log[shown:])
			shown = len(log)
			return ended
		})
		result := running.Wait()
		if fmt.Print(result.Stdout); result.Code != 0 {
			t.Fatalf("fluxstrap %s exited with %d", command, result.Code)
		}
	}

	say("1. Plan, before the cluster exists")
	fluxstrap("plan")

	say("2. The cluster appears; bootstrap")
	cluster := testbed.NewCluster(t)
	if err := os.Symlink(cluster.Kubeconfig, kubeconfig); err != nil {
		t.Fatalf("%v", err)
	}
	kubectl := func(args ...string) {
		fmt.Printf("$ kubectl %s\n%s", strings.Join(args, " "), cluster.Kubectl(t, args...))
	}
	fluxstrap("bootstrap")

	say("3. Someone commits an application, and the pipeline runs again")
	repo.Commit(t, "main", map[string]string{"clusters/demo/shop.yaml": application})
	fluxstrap("bootstrap")
	kubectl("get", "deployments", "-A")
	shop := cluster.Get(t, "apps/v1", "Deployment", "default", "shop")
	if shop == nil {
		t.Fatalf("the application did not arrive")
	}

	say("4. Uninstall")
	fluxstrap("uninstall")
	kubectl("get", "deployments,namespaces", "-A")
	if now := cluster.Get(t, "apps/v1", "Deployment", "default", "shop"); now == nil || now.GetUID() != shop.GetUID() {
		t.Fatalf("the application did not survive")
	}
	say("Flux is gone, and the application is still there")
}
