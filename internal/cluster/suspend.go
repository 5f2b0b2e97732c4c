package cluster

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fluxstrap/fluxstrap/internal/flux"
)

// Suspend stops Flux from reconciling objects, with a mark by which a later run
// knows that it may resume them. One that someone else suspended is left as it is.
func (c *Cluster) Suspend(ctx context.Context, objects ...flux.Object) error {
	return each(ctx, objects, func(ctx context.Context, o flux.Object) error {
		if !Suspended(o) {
			patch := annotationPatch(fields{flux.MarkSuspended: "true"})
			patch["spec"] = fields{"suspend": true}
			if err := c.merge(ctx, o, patch); err != nil {
				return ignoreNotFound(err)
			}
		}
		return nil
	})
}

// AwaitIdle gives a reconcile that began before a suspension some time to end,
// so that it does not apply an old commit over what follows.
func (c *Cluster) AwaitIdle(ctx context.Context, objects ...flux.Object) error {
	err := briefly(ctx, 10*time.Second, func(ctx context.Context) error {
		return each(ctx, objects, func(ctx context.Context, o flux.Object) error {
			return c.awaitOne(ctx, o, func(live flux.Object) (string, error) {
				if condition(live, "Ready").Status == metav1.ConditionUnknown {
					return flux.IDOf(o).String() + " to end its reconcile", nil
				}
				return "", nil
			})
		})
	})
	return err
}

// Resume undoes Suspend.
func (c *Cluster) Resume(ctx context.Context, objects ...flux.Object) error {
	return each(ctx, objects, func(ctx context.Context, o flux.Object) error {
		patch := annotationPatch(fields{flux.MarkSuspended: nil})
		patch["spec"] = fields{"suspend": nil}
		return ignoreNotFound(c.merge(ctx, o, patch))
	})
}

// SuspendedByTool reports whether an object has the mark of Suspend.
func SuspendedByTool(o flux.Object) bool {
	return o != nil && o.GetAnnotations()[flux.MarkSuspended] != ""
}
