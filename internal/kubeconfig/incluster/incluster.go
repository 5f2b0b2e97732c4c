// Package incluster is the source of the cluster in which the job itself runs.
package incluster

import (
	"context"
	"errors"
	"net"
	"path/filepath"

	"github.com/fluxstrap/fluxstrap/internal/kubeconfig"
)

// New returns the source, which uses the Pod's service account.
func New(deps kubeconfig.Deps) (kubeconfig.Source, error) {
	return newAt(deps, "/var/run/secrets/kubernetes.io/serviceaccount")
}

func newAt(deps kubeconfig.Deps, folder string) (kubeconfig.Source, error) {
	host, port := deps.Job.Env.Get("KUBERNETES_SERVICE_HOST"), deps.Job.Env.Get("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return nil, errors.New("kubeconfig-from: in-cluster works only in a Pod: KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set")
	}
	return kubeconfig.SourceFunc(func(context.Context) (*kubeconfig.Found, error) {
		const name = "in-cluster"
		found := kubeconfig.Single("the Pod's service account", name, "https://"+net.JoinHostPort(host, port), nil, nil)
		found.Local = true
		found.Config.Clusters[name].CertificateAuthority = filepath.Join(folder, "ca.crt")
		found.Config.AuthInfos[name].TokenFile = filepath.Join(folder, "token")
		return found, nil
	}), nil
}
