package runners

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/fluxstrap/fluxstrap/test/expect"
	"github.com/fluxstrap/fluxstrap/test/testbed"
	"github.com/fluxstrap/fluxstrap/test/tools"
)

const module = "github.com/fluxstrap/fluxstrap"

func installedBinaries(t *testing.T, w *world) {
	env := bareEnv(t, "FLUXSTRAP_GIT_URL="+w.repo.HTTPS, "FLUXSTRAP_GIT_TOKEN="+w.git.Token, "FLUXSTRAP_GIT_CA="+w.git.CA,
		"FLUXSTRAP_SYNC_TOKEN="+w.git.ReadToken, "FLUXSTRAP_PATH="+folder, "FLUXSTRAP_COMPONENTS="+twoControllers,
		"FLUXSTRAP_FLUX_VERSION="+testbed.FluxVersion, "FLUXSTRAP_FLUX_RELEASES="+testbed.Releases(t), "KUBECONFIG="+w.Kubeconfig)
	for _, way := range []struct {
		name    string
		install func(t *testing.T) string
	}{{"from the archive of make dist", fromArchive}, {"by go install", byGoInstall}} {
		expect.Step(t, way.name, func(t *testing.T) {
			binary, elsewhere := way.install(t), t.TempDir()
			expect.Contains(t, run(t, elsewhere, env, binary, "version"), "fluxstrap "+buildVersion)
			expect.Contains(t, run(t, elsewhere, env, binary, "bootstrap"), "is Ready at main@sha1:"+w.repo.Head(t, "main"))
			w.has(t, true)
			run(t, elsewhere, env, binary, "uninstall")
			w.has(t, false)
		})
	}
}

func fromArchive(t *testing.T) string {
	dist, dir := t.TempDir(), t.TempDir()
	run(t, inProject(t, "."), nil, "make", "dist", "DIST="+dist, "VERSION="+buildVersion, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	name := fmt.Sprintf("fluxstrap_%s_%s_%s.tar.gz", buildVersion, runtime.GOOS, runtime.GOARCH)
	expect.Contains(t, read(t, dist+"/checksums.txt"), fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(read(t, dist+"/"+name))), name))
	run(t, dir, nil, "tar", "-xzf", dist+"/"+name)
	expect.Contains(t, read(t, dir+"/LICENSE"), "Apache License")
	if runtime.GOOS == "linux" && !isStatic(dir+"/fluxstrap") {
		t.Error("the binary is not static")
	}
	return dir + "/fluxstrap"
}

// byGoInstall tags the working tree in a new repository, and has Git go there for the module's address.
func byGoInstall(t *testing.T) string {
	root, origin, bin := inProject(t, "."), t.TempDir(), t.TempDir()
	git(t, origin, "init", "--bare", "--initial-branch=main")
	for _, args := range [][]string{{"add", "--all"}, {"commit", "--message=Release"}, {"tag", buildVersion}} {
		git(t, root, append([]string{"--git-dir", origin, "--work-tree", root}, args...)...)
	}
	run(t, root, nil, "go", "mod", "graph") // fetches the go.mod files that the install reads

	// The machine's own module cache, since compiled packages are found by their paths in it.
	cache := findGo(t).GOMODCACHE
	must(tools.Locked("go-install", func(string) error {
		forgetModule(t, cache)
		defer forgetModule(t, cache)
		_, err := try(bin, append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+bin, "GOPROXY=off", "GONOPROXY="+module, "GOSUMDB=off",
			"GODEBUG=goindex=0", // the index would remember which files this version had in an earlier run
			"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+origin+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module),
			"go", "install", "-ldflags=-s -w", module+"/cmd/fluxstrap@"+buildVersion)
		return err
	}))(t)
	return bin + "/fluxstrap"
}

// forgetModule takes the test's version out of the module cache, where it would hide the next one.
func forgetModule(t *testing.T, cache string) {
	paths := must(filepath.Glob(filepath.Join(cache, "cache/download", module, "@v", buildVersion+".*")))(t)
	for _, info := range must(filepath.Glob(cache + "/cache/vcs/*.info"))(t) {
		if strings.HasSuffix(strings.TrimSpace(read(t, info)), "https://"+module) {
			paths = append(paths, info, strings.TrimSuffix(info, ".info"))
		}
	}
	for _, path := range append(paths, filepath.Join(cache, module+"@"+buildVersion)) {
		// Go makes a module's folders read-only.
		_ = filepath.WalkDir(path, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				err = os.Chmod(path, 0o755)
			}
			return err
		})
		expect.NoError(t, os.RemoveAll(path))
	}
}
