package flux

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func TestOnlyWhatHelmDeletesGoesWithARelease(t *testing.T) {
	const (
		record    = `name: r, namespace: apps, labels: {owner: helm, name: shop-web}`
		installed = `name: s, namespace: shop, labels: {helm.toolkit.fluxcd.io/name: web, helm.toolkit.fluxcd.io/namespace: apps}`
	)
	parse := func(text string) Object {
		o := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(text), o); err != nil {
			t.Fatal(err)
		}
		return o
	}
	for _, c := range []struct {
		name, metadata, spec string
		want                 bool
	}{
		{"its object", installed, "", true},
		{"its record", record, "", true},
		{"an object that the chart keeps", installed + ", annotations: {helm.sh/resource-policy: keep}", "", false},
		{"a record that it keeps", record, "uninstall: {keepHistory: true}", false},
		{"the record of a namesake in another namespace", record, "storageNamespace: shop", false},
		{"the record of a namesake, where it deploys to another cluster", record, "kubeConfig: {secretRef: {name: k}}", false},
		{"the record of another release", `name: r, namespace: apps, labels: {owner: helm, name: db}`, "", false},
		{"someone's Secret", `name: r, namespace: apps, labels: {name: shop-web}`, "", false},
	} {
		release := parse(`{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: web, namespace: apps},
			spec: {` + c.spec + `}, status: {history: [{name: shop-web}]}}`)
		if got := GoesWithRelease(parse(`{apiVersion: v1, kind: Secret, metadata: {`+c.metadata+`}}`), release); got != c.want {
			t.Errorf("%s: got %t", c.name, got)
		}
	}
}
