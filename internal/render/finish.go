package render

import (
	"fmt"
	"strings"

	"github.com/fluxcd/pkg/envsubst"
	"github.com/fluxcd/pkg/ssa/normalize"
	"sigs.k8s.io/yaml"

	"github.com/fluxstrap/fluxstrap/internal/flux"
)

// Finish does to Flux's own objects what kustomize-controller does between the
// build and the apply. variables are the root's, which usually has none.
func (d *Desired) Finish(variables map[string]string) error {
	for _, o := range d.Own {
		if len(variables) == 0 || flux.Has(o, "kustomize.toolkit.fluxcd.io/substitute", flux.Disabled) {
			continue
		}
		if err := substitute(o, variables); err != nil {
			return fmt.Errorf("cannot substitute the root's variables in %s: %w", flux.IDOf(o), err)
		}
	}
	return normalize.UnstructuredList(d.Own)
}

func substitute(o flux.Object, variables map[string]string) error {
	before, err := yaml.Marshal(o.Object)
	if err != nil {
		return err
	}
	after, err := envsubst.Eval(string(before), func(name string) (string, bool) {
		return strings.ReplaceAll(variables[name], "\n", ""), true
	})
	if err != nil {
		return err
	}
	data, err := yaml.YAMLToJSON([]byte(after))
	if err != nil {
		return err
	}
	return o.UnmarshalJSON(data)
}
