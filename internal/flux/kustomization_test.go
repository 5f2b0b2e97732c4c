package flux

import (
	"fmt"
	"testing"
)

func TestLevelsPutEachObjectAfterWhatItNeedsAndSurviveACycle(t *testing.T) {
	needs := map[string][]string{"apps": {"infra", "elsewhere"}, "infra": {"crds"}, "jobs": {"crds"}, "crds": nil, "x": {"y"}, "y": {"x"}}
	var objects []Object
	for _, name := range []string{"apps", "infra", "jobs", "crds", "x", "y"} {
		objects = append(objects, New(Kustomization, "ns", name))
	}
	var got [][]string
	for _, level := range Levels(objects, func(o Object) (ids []ID) {
		for _, name := range needs[o.GetName()] {
			ids = append(ids, NewID(Kustomization, "ns", name))
		}
		return ids
	}) {
		var names []string
		for _, o := range level {
			names = append(names, o.GetName())
		}
		got = append(got, names)
	}
	if want := "[[crds y] [infra jobs x] [apps]]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
