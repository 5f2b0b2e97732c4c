package phase

import (
	"context"
	"fmt"
	"slices"
	"strings"

	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"

	"github.com/fluxstrap/fluxstrap/internal/cluster"
	"github.com/fluxstrap/fluxstrap/internal/flux"
	"github.com/fluxstrap/fluxstrap/internal/plan"
	"github.com/fluxstrap/fluxstrap/internal/render"
)

// guardPrune lists what Flux would delete because of this run, and stops unless
// that is allowed. What leaves with an ordinary commit or the next tag is Flux's
// everyday work, and is not looked at.
func (b *bootstrap) guardPrune(ctx context.Context) error {
	if b.cluster == nil {
		return nil
	}
	causes := b.moves()
	losses := &losses{bootstrap: b, seen: map[flux.ID]bool{}}
	for _, o := range b.dropped {
		losses.seen[flux.IDOf(o)] = true
	}
	for _, k := range flux.OfKind(b.desired.Objects, flux.Kustomization) {
		live := b.live.Find(flux.IDOf(k))
		if live == nil && len(causes) > 0 {
			var err error
			if live, err = b.cluster.Get(ctx, k); err != nil {
				return err
			}
		}
		repointed := live != nil && flux.MadeByTool(k) && (flux.Path(live) != flux.Path(k) || flux.SourceOf(live) != flux.SourceOf(k))
		if repointed {
			losses.causes = append(losses.causes, k.GetName()+" gets another path or source")
		}
		if repointed || live != nil && len(causes) > 0 && flux.SourceOf(k) == flux.SourceID(b.namespace()) {
			if err := losses.afterRebuild(ctx, live, k); err != nil {
				return err
			}
		}
	}
	if err := losses.afterDropping(ctx); err != nil {
		return err
	}

	for _, o := range losses.objects {
		b.add(plan.Delete, o, "", "Flux prunes it")
	}
	if !losses.serious || b.Config.Run.AllowPrune {
		return nil
	}
	return fmt.Errorf("%s, so Flux would delete:%sSet allow-prune: true if that is what you want",
		strings.Join(append(causes, losses.causes...), " and "), listed(names(losses.objects)))
}

// moves says how the root comes to build something else than it has so far.
func (b *bootstrap) moves() []string {
	if b.root() == nil {
		return nil
	}
	var causes []string
	access, ref := render.SourceSettings(b.source())
	if was := flux.Path(b.root()); was != b.Config.Git.Path {
		causes = append(causes, fmt.Sprintf("path changes from %s to %s", was, b.Config.Git.Path))
	}
	if !access.URL.SameRepository(b.spec.Access.URL) {
		causes = append(causes, "the repository changes to "+b.spec.Access.URL.String())
	}
	if was := b.liveBranch(); was != "" && was != b.tip.Branch {
		causes = append(causes, fmt.Sprintf("the branch changes from %s to %s", was, b.tip.Branch))
	}
	if b.bareAtRef && (ref != b.spec.Ref || commitOf(cluster.SyncOf(b.root()).Revision) != b.pinned) {
		causes = append(causes, fmt.Sprintf("%s has nothing at %s", b.spec.Ref, b.Config.Git.Path))
	}
	return causes
}

// losses collects, from the Kustomizations' inventories, what Flux would delete.
type losses struct {
	*bootstrap
	objects []flux.Object
	seen    map[flux.ID]bool
	causes  []string
	serious bool // more than Flux's own sources and notifications
}

// afterRebuild adds what a Kustomization has applied and will no longer build.
func (l *losses) afterRebuild(ctx context.Context, live, wanted flux.Object) error {
	spec := flux.Spec(wanted)
	if !spec.Prune || spec.KubeConfig != nil {
		return nil
	}
	built := l.desired.Built
	if flux.IDOf(wanted) != flux.RootID(l.namespace()) {
		var err error
		if flux.SourceOf(wanted) != flux.SourceID(l.namespace()) {
			built = &render.Built{} // it cannot be read here, so all is at stake
		} else if !l.followed.HasFolder(flux.Path(wanted)) {
			return nil // Flux fails on it, and prunes nothing
		} else if built, err = render.Build(l.followed, flux.Path(wanted)); err != nil {
			return err
		}
	}
	stays := map[flux.ID]bool{}
	for _, o := range built.Objects {
		id := flux.IDOf(o)
		if !id.Is(flux.Namespace) && !id.Is(flux.CRD) {
			id.Name = spec.NamePrefix + id.Name + spec.NameSuffix
		}
		if spec.TargetNamespace != "" {
			id.Namespace = spec.TargetNamespace
		}
		stays[id] = true
		id.Namespace = "" // kustomize gives one also to kinds that have none
		stays[id] = true
	}
	return l.lose(ctx, live, stays)
}

// afterDropping adds what goes with a dropped Kustomization or CRD.
func (l *losses) afterDropping(ctx context.Context) error {
	for _, o := range l.dropped {
		before := len(l.objects)
		if flux.Is(o, flux.CRD) {
			instances, err := l.cluster.Instances(ctx, []flux.Object{o}, "")
			if err != nil {
				return err
			}
			l.objects, l.serious = append(l.objects, instances...), l.serious || len(instances) > 0
		} else if err := l.withItsObjects(ctx, o); err != nil {
			return err
		}
		if len(l.objects) > before {
			l.causes = append(l.causes, flux.IDOf(o).String()+" is dropped")
		}
	}
	return nil
}

func (l *losses) withItsObjects(ctx context.Context, o flux.Object) error {
	if !flux.Is(o, flux.Kustomization) {
		return nil
	}
	spec := flux.Spec(o)
	mirrors := slices.Contains([]string{"", kustomizev1.DeletionPolicyMirrorPrune}, spec.DeletionPolicy)
	if spec.Suspend || spec.DeletionPolicy == kustomizev1.DeletionPolicyOrphan || mirrors && !spec.Prune {
		return nil
	}
	if spec.KubeConfig != nil { // its objects are in another cluster
		l.objects, l.serious = append(l.objects, flux.Inventory(o)...), true
		return nil
	}
	return l.lose(ctx, o, nil)
}

func (l *losses) lose(ctx context.Context, kustomization flux.Object, stays map[flux.ID]bool) error {
	deployed, err := l.cluster.Deployed(ctx, kustomization, func(id flux.ID) bool { return stays[id] || l.seen[id] })
	if err != nil {
		return err
	}
	for _, o := range deployed {
		id := flux.IDOf(o)
		if !flux.Prunable(o) || l.seen[id] {
			continue
		}
		l.seen[id], l.objects = true, append(l.objects, o)
		l.serious = l.serious || !flux.IsAPIGroup(id.Group) || flux.IsRelease(id)
		if err := l.withItsObjects(ctx, o); err != nil {
			return err
		}
	}
	return nil
}
