package report

import (
	"fmt"
	"strings"

	"github.com/fluxstrap/fluxstrap/internal/plan"
)

// Text returns the report for a log or a terminal. Only a plan shows diffs.
// Warnings and the error are left to the log, which has shown them.
func Text(r plan.Report) string {
	if r.Error != "" {
		return ""
	}
	var out strings.Builder
	var target plan.Target
	for _, change := range r.Changes {
		if change.Target != target {
			target = change.Target
			fmt.Fprintf(&out, "\n%s\n", targetTitles[target])
		}
		fmt.Fprintf(&out, "  %s %s", signs[change.Action], change.Name)
		if change.Action == plan.Keep {
			out.WriteString(" stays")
		}
		if change.Reason != "" {
			out.WriteString(": " + change.Reason)
		}
		out.WriteString("\n")
		if r.Command == "plan" {
			for line := range strings.Lines(Shorten(change.Diff, diffLines(change))) {
				out.WriteString("      " + line)
			}
		}
	}
	fmt.Fprintf(&out, "\n%s\n", Summary(r))
	if r.PullRequestURL != "" {
		fmt.Fprintf(&out, "Pull request: %s\n", r.PullRequestURL)
	}
	return out.String()
}
