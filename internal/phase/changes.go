package phase

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/fluxstrap/fluxstrap/internal/flux"
	"github.com/fluxstrap/fluxstrap/internal/plan"
	"github.com/fluxstrap/fluxstrap/internal/render"
	"github.com/fluxstrap/fluxstrap/internal/report"
	"github.com/fluxstrap/fluxstrap/internal/suggest"
)

func objectChange(action plan.Action, o flux.Object, diff, reason string) plan.Change {
	return plan.Change{Target: plan.Cluster, Action: action, Name: flux.IDOf(o).String(), Diff: diff, Reason: reason}
}

func fileChanges(tree *render.Tree, files render.Files) (plan.Plan, error) {
	var changes plan.Plan
	for _, name := range slices.Sorted(maps.Keys(files)) {
		present, err := tree.ReadIfExists(name)
		if err != nil {
			return nil, err
		}
		action, from, to := plan.Update, "a/"+name, "b/"+name
		if present == nil {
			action, from = plan.Create, "/dev/null"
		} else if files[name] == nil {
			action, to = plan.Delete, "/dev/null"
		}
		diff := udiff.Unified(from, to, string(present), string(files[name]))
		changes = append(changes, plan.Change{Target: plan.Git, Action: action, Name: name, Diff: diff})
	}
	return changes, nil
}

func shortDiffs(changes plan.Plan) string {
	const maxLines = 40
	var out strings.Builder
	for _, change := range changes {
		out.WriteString(report.Shorten(change.Diff, maxLines))
	}
	return out.String()
}

// sorted puts changes in the order in which they happen: Git, the host, the cluster.
func sorted(changes plan.Plan) plan.Plan {
	slices.SortStableFunc(changes, func(a, b plan.Change) int {
		return cmp.Or(slices.Index(plan.Targets, a.Target)-slices.Index(plan.Targets, b.Target), cmp.Compare(a.Name, b.Name))
	})
	return changes
}

// listed names objects, one on a line, as far as a message can hold them.
func listed(lines []string) string {
	const maxLines = 50
	slices.Sort(lines)
	return "\n  " + strings.Join(suggest.First(lines, maxLines), "\n  ") + "\n"
}

func names(objects []flux.Object) []string {
	all := make([]string, len(objects))
	for i, o := range objects {
		all[i] = flux.IDOf(o).String()
	}
	return all
}
