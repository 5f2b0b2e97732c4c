package phase

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/fluxstrap/fluxstrap/internal/cluster"
	"github.com/fluxstrap/fluxstrap/internal/config"
	"github.com/fluxstrap/fluxstrap/internal/credential"
	"github.com/fluxstrap/fluxstrap/internal/flux"
	"github.com/fluxstrap/fluxstrap/internal/plan"
	"github.com/fluxstrap/fluxstrap/internal/release"
	"github.com/fluxstrap/fluxstrap/internal/render"
	"github.com/fluxstrap/fluxstrap/internal/repository"
)

// bootstrap is the one plan that `plan` shows and `bootstrap` carries out.
type bootstrap struct {
	*run
	tip     repository.Tip
	changes plan.Plan

	// In Git.
	spec   render.Spec
	stored render.Settings
	choice *credential.Choice
	files  render.Files

	// What Flux will make of it.
	pinned    string       // the commit of a tag, a range or a commit
	followed  *render.Tree // what Flux will build
	bareAtRef bool         // the ref has nothing at path but what the tool includes
	desired   *render.Desired

	// In the cluster.
	deltas      []cluster.Delta
	dropped     []flux.Object
	protect     bool
	credentials *credential.Update

	// While it is carried out.
	head   string // the branch's commit that holds the files
	held   bool
	synced cluster.Sync // of the followed source
}

func (r *run) planBootstrap(ctx context.Context) (*bootstrap, error) {
	r.Log.Step("Plan")
	tip, err := r.observe(ctx)
	if err != nil {
		return nil, err
	}
	b := &bootstrap{run: r}
	return b, b.planAt(ctx, tip)
}

// planAt works out every change, and checks all that can be checked. It writes nothing.
func (b *bootstrap) planAt(ctx context.Context, tip repository.Tip) error {
	*b = bootstrap{run: b.run, tip: tip, head: tip.Commit}
	err := inOrder(ctx,
		b.settle,
		b.guardVersion,
		b.planFiles,
		b.build,
		b.guardInstallation,
		b.planObjects,
		b.planCredentials,
		b.guardPrune,
		b.planHost,
		b.checkRights,
	)
	if err != nil {
		return b.explainForbidden(ctx, err)
	}
	b.report.Changes = sorted(b.changes)
	return nil
}

// settle fills in what the inputs leave as it is. Git says what that is; only
// where Git has no Flux at path does the cluster.
func (b *bootstrap) settle(ctx context.Context) error {
	c := b.Config
	stored, inGit, err := render.Stored(render.NewTree(b.tip), c.Git.Path, b.namespace())
	if err != nil {
		return err
	}
	access, ref := render.SourceSettings(b.source())
	if !inGit {
		stored.SOPS = render.UsesAgeKey(b.root())
	}
	stored.Version, stored.Ref, stored.Access = cmp.Or(stored.Version, b.live.Version()), cmp.Or(stored.Ref, ref), cmp.Or(stored.Access, access)
	if b.choice, err = credential.Choose(ctx, b.repo, stored.Access); err != nil {
		return err
	}
	b.stored = stored
	b.spec = render.Spec{
		Config: c, Branch: b.tip.Branch, Detached: c.Git.Write == config.WriteNone && !inGit,
		Settings: render.Settings{
			Version: cmp.Or(c.Flux.Version, stored.Version, release.DefaultVersion),
			Ref:     cmp.Or(c.Sync.Ref, stored.Ref, config.Ref{Kind: config.RefBranch}),
			Access:  b.choice.Access,
			SOPS:    c.Sync.AgeKey != nil || stored.SOPS,
		},
	}
	b.report.FluxVersion = b.spec.Version
	b.Log.Infof("Git: %s, branch %s, folder %s", b.repo.URL, b.tip.Branch, c.Git.Path)
	b.Log.Infof("Flux: %s, following %s", b.spec.Version, b.spec.Ref)
	return nil
}

func (b *bootstrap) planFiles(ctx context.Context) error {
	components, err := b.renderer(ctx, b.spec.Version)()
	if err != nil {
		return err
	}
	branch := render.NewTree(b.tip)
	if b.files, err = render.Changes(b.spec, components, branch); err != nil {
		return err
	}
	b.followed = branch.With(b.files)
	if b.Config.Git.Write == config.WriteNone && !b.tip.Exists && (!b.spec.Detached || !b.spec.Ref.Pinned()) {
		return fmt.Errorf("git-branch: the repository has no branch %q, and git-write: none cannot make it", b.tip.Branch)
	}
	if b.spec.Detached {
		b.files = nil
		return nil
	}
	changes, err := fileChanges(branch, b.files)
	if b.Config.Git.Write == config.WriteNone && len(changes) > 0 {
		return fmt.Errorf("git-write is none, and Flux's files in Git differ from the inputs, so Flux would undo this run:\n%s"+
			"Make the inputs agree with Git, or commit the change with git-write: push or pull-request", shortDiffs(changes))
	}
	if len(changes) == 0 && !b.tip.Exists && !b.spec.Detached {
		changes = plan.Plan{{Target: plan.Git, Action: plan.Create, Name: "refs/heads/" + b.tip.Branch}}
	}
	b.changes = append(b.changes, changes...)
	return err
}

// build does what Flux will do with the commit, at the ref that it follows.
func (b *bootstrap) build(ctx context.Context) (err error) {
	withFlux, asInGit := b.followed, render.NewTree(b.tip)
	if b.spec.Ref.Pinned() {
		if b.pinned, err = repository.Resolve(b.tip.Refs, b.spec.Ref); err != nil {
			return err
		}
		snapshot, err := b.repo.Fetch(ctx, b.pinned)
		if err != nil {
			return fmt.Errorf("sync-ref: %w", err)
		}
		asInGit = render.NewTree(snapshot)
		b.bareAtRef = !asInGit.HasFolder(b.Config.Git.Path)
	}
	if b.spec.Detached {
		b.followed = asInGit
	} else if b.spec.Ref.Pinned() {
		if b.followed, err = render.AsFollowed(b.spec, withFlux, asInGit); err != nil {
			return err
		}
	}
	if b.desired, err = render.Desire(b.spec, withFlux, b.followed); err != nil {
		return err
	}
	if len(b.desired.LeftOut) > 0 {
		b.Log.Infof("Left to Flux, which alone can read them: %s", strings.Join(b.desired.LeftOut, ", "))
	}
	warnings, err := render.CheckPaths(b.spec, b.followed, b.desired)
	for _, warning := range warnings {
		b.Log.Warnf("%s", warning)
	}
	return err
}

func (b *bootstrap) planObjects(ctx context.Context) error {
	if b.gitOnly() || b.cluster == nil && !b.isPlan() {
		return nil
	}
	own := b.desired.Own
	if namespace := b.live.Namespace; namespace != nil && !cluster.CreatedByTool(namespace) {
		own = flux.Filter(own, func(o flux.Object) bool { return !flux.Is(o, flux.Namespace) })
		if b.protect = b.Config.Flux.CreateNamespace && !flux.Ignored(namespace); b.protect {
			b.add(plan.Update, namespace, "", "fluxstrap did not make it, so Flux is told to leave it alone")
		}
	}
	if b.cluster == nil {
		for _, o := range own {
			b.add(plan.Create, o, "", "")
		}
		return nil
	}

	deltas, comparedLocally, err := b.cluster.Diff(ctx, own, b.live)
	if comparedLocally {
		b.Log.Warnf("The credentials may not do a dry run, so objects were compared locally: a field that would only be removed does not show.")
	}
	b.deltas = deltas
	for _, delta := range deltas {
		switch dropped := cluster.DroppedVersions(delta.Desired, delta.Live); {
		case delta.Live == nil:
			b.add(plan.Create, delta.Desired, "", "")
		case len(dropped) > 0:
			b.add(plan.Update, delta.Desired, delta.Diff, "its objects are first migrated from "+strings.Join(dropped, ", "))
		default:
			b.add(plan.Update, delta.Desired, delta.Diff, "")
		}
	}
	root := b.root()
	if cluster.SuspendedByTool(root) && !slices.ContainsFunc(deltas, func(d cluster.Delta) bool { return d.Live == root }) {
		b.add(plan.Update, root, "- spec.suspend: true\n", "an interrupted run left it suspended")
	}
	b.dropped = flux.Filter(slices.Concat(b.live.Components, b.live.Sync), b.isDropped)
	for _, o := range b.dropped {
		b.add(plan.Delete, o, "", "")
	}
	return err
}

// isDropped reports whether an object was part of this Flux and no longer is.
func (b *bootstrap) isDropped(o flux.Object) bool {
	id, owner := flux.IDOf(o), flux.Owner(o)
	switch {
	case flux.Find(b.desired.Objects, id) != nil || !flux.Prunable(o):
		return false
	case owner != flux.RootID(b.namespace()) && (owner.Name != "" || !cluster.AppliedAsFlux(o)):
		return false
	case flux.IsAPIGroup(id.Group):
		return flux.MadeByTool(o)
	}
	return o.GetLabels()[flux.LabelVersion] != "" && (!id.Is(flux.CRD) || len(b.live.Others) == 0)
}

func (b *bootstrap) planCredentials(ctx context.Context) (err error) {
	if b.gitOnly() || b.cluster == nil && !b.isPlan() {
		return nil
	}
	if b.credentials, err = b.choice.Plan(ctx, b.cluster, b.live, b.spec.SOPS); err != nil {
		return err
	}
	b.changes = append(b.changes, b.credentials.Changes...)
	b.report.DeployKey = b.credentials.DeployKey
	return nil
}

func (b *bootstrap) planHost(ctx context.Context) error {
	if b.repo.Missing {
		b.changes = append(b.changes, b.repositoryChange())
	}
	changes, err := b.planCommit(ctx, b.commit())
	b.changes = append(b.changes, changes...)
	return err
}

// checkRights asks the cluster about every write of the plan, before the first.
func (b *bootstrap) checkRights(ctx context.Context) error {
	if b.isPlan() || b.cluster == nil || !b.changes.Changed() {
		return nil
	}
	rights := cluster.Rights{}
	rights.Add(flux.Deployment, b.namespace(), "watch")
	rights.Add(flux.GitRepository, b.namespace(), "watch", "patch")
	rights.Add(flux.Kustomization, b.namespace(), "watch", "patch")
	rights.AddFor(b.dropped, "delete")
	if b.protect {
		rights.Add(flux.Namespace, "", "patch")
	}
	if b.credentials.Changes.Changed() {
		rights.Add(flux.Secret, b.namespace(), "create", "patch")
	}
	for _, delta := range b.deltas {
		o := []flux.Object{delta.Desired}
		if rights.AddFor(o, "patch"); delta.Live == nil {
			rights.AddFor(o, "create")
		}
		switch id := flux.IDOf(delta.Desired); {
		case id.Is(flux.CRD):
			rights.AddFor(o, "watch")
		case id.Is(flux.ClusterRole):
			rights.AddFor(o, "escalate")
		case id.Is(flux.ClusterRoleBinding):
			rights.Add(flux.ClusterRole, "", "bind")
		}
	}
	return b.cluster.CheckRights(ctx, rights)
}

func (b *bootstrap) add(action plan.Action, o flux.Object, diff, reason string) {
	b.changes = append(b.changes, objectChange(action, o, diff, reason))
}
