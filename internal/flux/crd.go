package flux

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Definition is what the tool needs of a CRD, without its large schemas.
type Definition struct {
	Spec struct {
		Group string `json:"group"`
		Names struct {
			Kind   string `json:"kind"`
			Plural string `json:"plural"`
		} `json:"names"`
		Versions []DefinedVersion `json:"versions"`
	} `json:"spec"`
	Status struct {
		StoredVersions []string `json:"storedVersions"`
	} `json:"status"`
}

// DefinedVersion is one API version of a Definition.
type DefinedVersion struct {
	Name    string `json:"name"`
	Served  bool   `json:"served"`
	Storage bool   `json:"storage"`
}

// Kind returns the defined kind at its storage version, if that is served.
func (d *Definition) Kind() schema.GroupVersionKind {
	kind := schema.GroupVersionKind{Group: d.Spec.Group, Kind: d.Spec.Names.Kind}
	for _, version := range d.Spec.Versions {
		if version.Served && (version.Storage || kind.Version == "") {
			kind.Version = version.Name
		}
	}
	return kind
}

// Defines reports whether the CRD lists an API version.
func (d *Definition) Defines(version string) bool {
	return slices.ContainsFunc(d.Spec.Versions, func(v DefinedVersion) bool { return v.Name == version })
}
