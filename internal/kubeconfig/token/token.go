// Package token is the source of a cluster that is given as an address, a bearer token and a CA.
package token

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/fluxstrap/fluxstrap/internal/kubeconfig"
)

// New returns the source. Before the cluster exists, the outputs that feed
// kube-server are empty, so that is absence and no error.
func New(deps kubeconfig.Deps) (kubeconfig.Source, error) {
	c := deps.Config
	switch {
	case c.Server != "" && c.Token == "":
		return nil, errors.New("kube-token is required with kube-server")
	case strings.HasPrefix(c.Server, "http://"):
		return nil, errors.New("kube-server: http:// would send the token in the clear. Use https")
	}
	return kubeconfig.SourceFunc(func(context.Context) (*kubeconfig.Found, error) {
		if c.Server == "" {
			return nil, kubeconfig.NotGiven("the input kube-server is empty")
		}
		token := kubeconfig.Static(strings.TrimPrefix(c.Token, "Bearer "))
		return kubeconfig.Single("kube-server and kube-token", cmp.Or(c.Name, "default"), c.Server, c.CA, token), nil
	}), nil
}
