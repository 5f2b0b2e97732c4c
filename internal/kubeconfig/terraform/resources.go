package terraform

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/fluxstrap/fluxstrap/internal/kubeconfig"
)

// kubeconfigAttributes are tried in this order on resources of every type, since providers agree on few names.
var kubeconfigAttributes = []string{
	"kube_admin_config_raw", // AKS; unlike the next, it needs no login
	"kube_config_raw", "kube_config_yaml", "kubeconfig_raw", "kube_config", "kubeconfig",
	"kubeconfig.0.config_file", "kube_config.0.raw_config",
}

var fileAttributes = []string{"content", "sensitive_content", "content_base64"}

// whenEmpty says what it means if a resource that makes a cluster holds no kubeconfig.
var whenEmpty = map[string]error{
	"civo_kubernetes_cluster":         errors.New("set write_kubeconfig = true on it"),
	"scaleway_k8s_cluster":            errors.New("Terraform was not allowed to read it. Use kubeconfig-from: scaleway"),
	"azurerm_kubernetes_cluster":      errNotYet,
	"digitalocean_kubernetes_cluster": errNotYet,
	"kind_cluster":                    errNotYet,
	"linode_lke_cluster":              errNotYet,
	"ovh_cloud_project_kube":          errNotYet,
	"rancher2_cluster":                errNotYet,
	"rancher2_cluster_sync":           errNotYet,
	"rancher2_cluster_v2":             errNotYet,
	"rke_cluster":                     errNotYet,
	"talos_cluster_kubeconfig":        errNotYet,
}

var errNotYet = errors.New("it has none yet")

func (f *finds) resource(address, kind string, data bool, attributes gjson.Result) {
	c := candidate{address: address, kind: kind, rank: resource}
	if data {
		c.kind, c.rank = "data."+kind, dataSource
	}
	get := func(path string) string {
		if value := attributes.Get(path); value.Exists() {
			return value.Str
		}
		return attributes.Get(gjson.Escape(path)).Str // attributes_flat
	}
	paths := kubeconfigAttributes
	switch kind {
	case "local_file", "local_sensitive_file":
		c.rank, paths = file, fileAttributes
	case "aws_eks_cluster":
		args := []string{"eks", "get-token", "--cluster-name", cmp.Or(get("cluster_id"), get("name"))}
		if arn := strings.Split(get("arn"), ":"); len(arn) > 3 {
			args = append(args, "--region", arn[3])
		}
		f.withPlugin(c, get("name"), get("endpoint"), get("certificate_authority.0.data"), "aws", args)
		return
	case "google_container_cluster":
		ca := get("master_auth.0.cluster_ca_certificate")
		if strings.HasSuffix(get("endpoint"), ".gke.goog") { // its certificate is a public one
			ca = ""
		}
		f.withPlugin(c, get("name"), get("endpoint"), ca, "gke-gcloud-auth-plugin", nil)
		return
	default:
		if whenEmpty[kind] == nil && !strings.Contains(attributes.Raw, `"kube`) {
			return
		}
	}
	c.name = get("name")
	if slices.ContainsFunc(paths, func(path string) bool { return f.text(c, get(path)) }) || whenEmpty[kind] == nil {
		return
	}
	c.rank, c.err = empty, whenEmpty[kind]
	if slices.ContainsFunc(paths, func(path string) bool { return get(path) != "" }) {
		c.err = errors.New("what it holds is damaged")
	}
	*f = append(*f, c)
}

// withPlugin adds a cluster whose state has no credentials, with the login that its vendor's CLI would write.
func (f *finds) withPlugin(c candidate, name, server, ca, program string, args []string) {
	c.name = name
	if server == "" {
		c.rank, c.err = empty, errNotYet
	} else if found, err := kubeconfig.SingleEncoded("", name, server, ca, nil); err != nil {
		c.err = errors.New("its CA is not base64")
	} else {
		c.config = found.Config
		c.config.AuthInfos[name].Exec = &api.ExecConfig{APIVersion: "client.authentication.k8s.io/v1beta1", Command: program, Args: args}
	}
	*f = append(*f, c)
}
