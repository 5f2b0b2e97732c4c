// Package plan holds what a run will change and what came of it, as plain data.
package plan

import "slices"

// Target is where a change happens.
type Target string

// The targets.
const (
	Git     Target = "git"
	Host    Target = "host"
	Cluster Target = "cluster"
)

// Targets lists them in the order in which changes happen.
var Targets = []Target{Git, Host, Cluster}

// Action is what happens to a file, an object or something at the Git host.
type Action string

// The actions. Keep is something left on purpose, and no change.
const (
	Create Action = "create"
	Update Action = "update"
	Delete Action = "delete"
	Keep   Action = "keep"
)

// ClusterState says whether there is a cluster to talk to.
type ClusterState string

// The states of a cluster.
const (
	Ready        ClusterState = "ready"
	Provisioning ClusterState = "provisioning"
	Absent       ClusterState = "absent"
)

// Change is one line of a plan.
type Change struct {
	Target Target `json:"target"`
	Action Action `json:"action"`
	Name   string `json:"name"`
	Diff   string `json:"diff"`
	Reason string `json:"reason,omitempty"`
}

// Plan is every change of a run.
type Plan []Change

// Changed reports whether carrying out the plan writes anything.
func (p Plan) Changed() bool {
	return slices.ContainsFunc(p, func(c Change) bool { return c.Action != Keep })
}

// Count returns the number of changes with that action.
func (p Plan) Count(action Action) int {
	n := 0
	for _, change := range p {
		if change.Action == action {
			n++
		}
	}
	return n
}

// Report is the result of a run, also of a failed one. Its JSON is a contract.
type Report struct {
	Command        string       `json:"command"`
	Changed        bool         `json:"changed"`
	ClusterState   ClusterState `json:"clusterState"`
	FluxVersion    string       `json:"fluxVersion"`
	Commit         string       `json:"commit"`
	Revision       string       `json:"revision"`
	PullRequestURL string       `json:"pullRequestUrl"`
	DeployKey      string       `json:"deployKey"`
	Warnings       []string     `json:"warnings"`
	Error          string       `json:"error"`
	Changes        Plan         `json:"changes"`
}
