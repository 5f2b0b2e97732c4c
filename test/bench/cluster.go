package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fluxstrap/fluxstrap/internal/flux"
	"github.com/fluxstrap/fluxstrap/test/testbed"
)

const folder = "clusters/prod"

// eachTool gives each tool a new cluster in turn, a number of times.
func eachTool(t testbed.T, times int, do func(*world), options ...testbed.ClusterOption) {
	for range times {
		for _, cli := range []bool{true, false} {
			scope := &scope{T: t}
			do(newWorld(scope, cli, options...))
			scope.end()
		}
	}
}

func life(t testbed.T, out *table) {
	var first, again, uninstall pair
	eachTool(t, *rounds, func(w *world) {
		first.add(w, w.measure(w.bootstrap(folder)))
		for range 3 {
			again.add(w, w.measure(w.bootstrap(folder)))
		}
		_, gone := w.uninstall()
		uninstall.add(w, gone)
	})
	out.compare("first bootstrap, to Ready", "%.2f s", first, seconds)
	out.compare("bootstrap with nothing to do", "%.2f s", again, seconds)
	out.compare("  peak memory", "%.0f MB", again, megabytes)
	out.compare("  writes to the cluster", "%.0f", again, writes)
	out.compare("uninstall, until the namespace is gone", "%.2f s", uninstall, seconds)
}

func manyObjects(t testbed.T, out *table) {
	var few, returned, many pair
	eachTool(t, min(*rounds, 3), func(w *world) {
		w.fill(500)
		back, gone := w.uninstall()
		returned.add(w, back)
		few.add(w, gone)
	}, testbed.FakeControllers())
	eachTool(t, 1, func(w *world) {
		w.fill(5000)
		_, gone := w.uninstall()
		many.add(w, gone)
	}, testbed.FakeControllers())
	out.compare("uninstall with 500 objects, until all are gone", "%.1f s", few, seconds)
	out.compare("  until the command returns", "%.1f s", returned, seconds)
	out.compare("uninstall with 5,000 objects, until all are gone", "%.1f s", many, seconds)
}

// fill installs Flux, and objects that carry its finalizer.
func (w *world) fill(objects int) {
	testbed.Flux(w.t, w.cluster, "install")
	if !w.cli { // so that the namespace goes for both
		w.cluster.Kubectl(w.t, "annotate", "namespace", "flux-system", flux.MarkCreated+"="+flux.Format)
	}
	version := schema.GroupVersion{Group: flux.GitRepository.Group, Version: "v1"}
	var group errgroup.Group
	group.SetLimit(8)
	for i := range objects {
		group.Go(func() error {
			o := flux.New(version.WithKind("HelmRepository"), "default", fmt.Sprint("charts-", i))
			o.SetFinalizers([]string{flux.Finalizer})
			o.Object["spec"] = map[string]any{"url": "https://127.0.0.1:1", "suspend": true}
			_, err := w.cluster.Dynamic.Resource(version.WithResource("helmrepositories")).Namespace("default").Apply(
				context.Background(), o.GetName(), o, metav1.ApplyOptions{FieldManager: "bench"})
			return err
		})
	}
	must(w.t, group.Wait())
}

// firstSight notes when a text first appears in a program's output.
type firstSight struct {
	text string
	lock sync.Mutex
	at   time.Time
}

func (f *firstSight) Write(p []byte) (int, error) {
	f.lock.Lock()
	defer f.lock.Unlock()
	if f.at.IsZero() && strings.Contains(string(p), f.text) {
		f.at = time.Now()
	}
	return len(p), nil
}

func unpullableImage(t testbed.T, out *table) {
	const timeout = "15s"
	var named, failed []string
	eachTool(t, 1, func(w *world) {
		sight := &firstSight{text: "ImagePullBackOff"}
		cmd := w.bootstrap(folder, "--registry", testbed.UnpullableRegistry, "--timeout", timeout)
		cmd.Stdout, cmd.Stderr = sight, sight
		watch, err := w.cluster.Clientset.CoreV1().Pods("").Watch(context.Background(), metav1.ListOptions{})
		must(t, err)
		defer watch.Stop()
		start := time.Now()
		must(t, cmd.Start())
		for event := range watch.ResultChan() {
			if strings.Contains(fmt.Sprint(event.Object), sight.text) {
				break
			}
		}
		appeared := time.Now()
		if cmd.Wait() == nil {
			t.Fatalf("the bootstrap succeeded without its images")
		}
		failed = append(failed, fmt.Sprintf("%.0f s", time.Since(start).Seconds()))
		if sight.at.IsZero() {
			named = append(named, "never")
		} else {
			named = append(named, fmt.Sprintf("%.2f s", max(0, sight.at.Sub(appeared)).Seconds()))
		}
	})
	out.row("an image that cannot be pulled is named after", named[0], named[1], "")
	out.row("  with a timeout of "+timeout+", it fails after", failed[0], failed[1], "")
}

func size(t testbed.T, out *table) {
	of := func(path string) []sample {
		info, err := os.Stat(path)
		must(t, err)
		return []sample{{megabytes: float64(info.Size()) / 1e6}}
	}
	out.compare("stripped binary", "%.0f MB", pair{of(program(t, "flux")), of(testbed.Binary(t))}, megabytes)
}
