package testbed_test

import (
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/fluxstrap/fluxstrap/test/testbed"
	"github.com/fluxstrap/fluxstrap/test/tools"
)

func TestGiteaSeesWhatATestCommits(t *testing.T) {
	t.Parallel()
	g := testbed.SharedGitea(t)
	r := g.NewRepo(t)
	if r.Head(t, "main") != "" || r.Count(t, "main") != 0 || r.Files(t, "main") != nil {
		t.Fatal("a new repository is not empty")
	}
	const odd = `a "b"/ü.txt`
	first := r.Commit(t, "main", map[string]string{odd: "one\r\n", "gone": ""})
	second := r.Commit(t, "next", map[string]string{"gone": testbed.Deleted, "new": "two"})
	r.Tag(t, "v1.0.0", "main")

	if got := r.Files(t, "next"); !slices.Equal(got, []string{odd, "new"}) || r.Count(t, "next") != 2 {
		t.Errorf("next has the files %q in %d commits", got, r.Count(t, "next"))
	}
	if r.Head(t, "v1.0.0") != first || r.Read(t, "v1.0.0", odd) != "one\r\n" || r.Read(t, "main", "new") != "" {
		t.Error("the tag is not at the first commit, with its content")
	}
	var branch struct{ Commit struct{ ID string } }
	g.API(t, http.MethodGet, "/repos/"+r.Owner+"/"+r.Name+"/branches/next", nil, &branch)
	if branch.Commit.ID != second {
		t.Errorf("the API has next at %q, want %s", branch.Commit.ID, second)
	}

	_, public := testbed.NewSSHKey(t)
	g.API(t, http.MethodPost, "/repos/"+r.Owner+"/"+r.Name+"/keys", map[string]any{"title": "cluster", "key": public, "read_only": true}, nil)
	if keys := r.DeployKeys(t); len(keys) != 1 || keys[0].Title != "cluster" || !keys[0].ReadOnly {
		t.Errorf("the deploy keys are %+v", keys)
	}
}

func TestGiteaRefusesPushesWithAReadTokenAndToAProtectedBranch(t *testing.T) {
	t.Parallel()
	g := testbed.SharedGitea(t)
	r, source := g.NewRepo(t), g.NewRepo(t)
	r.Protect(t, "guarded")
	sha := source.Commit(t, "main", map[string]string{"file": "content"})
	git, err := tools.Path("git")
	if err != nil {
		t.Fatal(err)
	}
	for _, push := range []struct{ url, token, branch, refusal string }{
		{r.HTTPS, g.Token, "main", ""},
		{r.HTTP, g.Token, "plain", ""},
		{r.HTTPS, g.ReadToken, "other", "403"},
		{r.HTTPS, g.Token, "guarded", "protected branch"},
	} {
		url := strings.Replace(push.url, "://", "://"+g.Username+":"+push.token+"@", 1)
		cmd := exec.Command(git, "-C", source.Dir, "push", url, "main:"+push.branch)
		cmd.Env = []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_SSL_CAINFO=" + writeFile(t, g.CA)}
		said, err := cmd.CombinedOutput()
		if arrived := r.Head(t, push.branch) == sha; arrived != (push.refusal == "") || !strings.Contains(string(said), push.refusal) {
			t.Errorf("push to %s: arrived: %t, want the refusal %q, got %v:\n%s", push.branch, arrived, push.refusal, err, said)
		}
	}
}
