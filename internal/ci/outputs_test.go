package ci

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAnOutputIsOneMaskedLineAndCannotSetAnother(t *testing.T) {
	path := filepath.Join(t.TempDir(), "output")
	console, _ := newConsole(Env{"GITHUB_ACTIONS": "true", "GITHUB_OUTPUT": path}, "hunter2")
	const delimiter = "_GitHubActionsFileCommandDelimeter_"
	equal(t, console.SetOutput("error", "hunter2\n"+delimiter+"\nchanged=false"), nil)
	written, _ := os.ReadFile(path)
	equal(t, string(written), "error<<"+delimiter+"\n*** "+delimiter+" changed=false\n"+delimiter+"\n")
}

func TestSummariesOfOneStepStayWithinGitHubsLimitTogether(t *testing.T) {
	path := filepath.Join(t.TempDir(), "summary")
	console, _ := newConsole(Env{"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": path})
	for range 3 {
		equal(t, console.Summarize(func(limit int) string { return strings.Repeat("x", max(0, min(limit, 700_000))) }), nil)
	}
	if written, _ := os.ReadFile(path); len(written) > 1<<20 || len(written) < 1<<20-10 {
		t.Errorf("the summary has %d bytes", len(written))
	}
}

func TestAFileOfTheRunnerThatCannotBeWrittenIsAnError(t *testing.T) {
	path := filepath.Join(t.TempDir(), "missing", "file")
	console, _ := newConsole(Env{"GITHUB_ACTIONS": "true", "GITHUB_OUTPUT": path, "GITHUB_STEP_SUMMARY": path})
	for _, err := range []error{console.SetOutput("changed", "true"), console.Summarize(func(int) string { return "text" })} {
		if err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v", err)
		}
	}
}
