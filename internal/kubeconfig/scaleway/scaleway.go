// Package scaleway is the source of a Kapsule or Kosmos cluster.
package scaleway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fluxstrap/fluxstrap/internal/httpclient"
	"github.com/fluxstrap/fluxstrap/internal/kubeconfig"
)

var (
	errNoKey   = errors.New("there is no Scaleway key: set SCW_SECRET_KEY")
	zoneSuffix = regexp.MustCompile(`-\d+$`)
)

type source struct {
	api                        httpclient.API
	key, name, region, project string
}

// New returns the source.
func New(deps kubeconfig.Deps) (kubeconfig.Source, error) {
	s := &source{key: deps.Secret("SCW_SECRET_KEY"), name: deps.Config.Name, project: deps.Getenv("SCW_DEFAULT_PROJECT_ID")}
	if s.key == "" {
		return nil, errNoKey
	}
	s.region = cmp.Or(deps.Config.Region, deps.Getenv("SCW_DEFAULT_REGION", "SCW_DEFAULT_ZONE"), "fr-par")
	if region, id, _ := strings.Cut(s.name, "/"); kubeconfig.UUID.MatchString(id) { // Terraform's form of an id
		s.region, s.name = region, id
	}
	s.region = zoneSuffix.ReplaceAllString(strings.ToLower(s.region), "")
	base := strings.TrimRight(cmp.Or(deps.Getenv("SCW_API_URL"), "https://api.scaleway.com"), "/")
	var err error
	s.api, err = httpclient.NewAPI(base+"/k8s/v1/regions/"+url.PathEscape(s.region), http.Header{"X-Auth-Token": {s.key}}, httpclient.Options{})
	if err != nil {
		return nil, fmt.Errorf("SCW_API_URL: %w", err)
	}
	return s, nil
}

// Plugin stands in for `scw k8s exec-credential`, which prints the secret key.
func Plugin(deps kubeconfig.Deps, command kubeconfig.Command) (kubeconfig.Tokens, error) {
	if !command.Is("scw", "k8s", "exec-credential") {
		return nil, nil
	}
	if key := deps.Secret("SCW_SECRET_KEY"); key != "" {
		return kubeconfig.Static(key), nil
	}
	return nil, errNoKey
}

type cluster struct{ ID, Name, Status string }

func (s *source) Fetch(ctx context.Context) (*kubeconfig.Found, error) {
	if s.name == "" {
		return nil, kubeconfig.ErrNoName
	}
	matches, err := s.find(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot look for the cluster with SCW_SECRET_KEY: %w", err)
	}
	where := strings.TrimSuffix("Scaleway's region "+s.region+", project "+s.project, ", project ")
	c, err := kubeconfig.Only(matches, s.name, where, func(c cluster) string { return c.ID })
	if err != nil {
		return nil, err
	}
	origin := fmt.Sprintf("the Scaleway cluster %s in %s", c.Name, s.region)
	switch c.Status {
	case "creating":
		return nil, kubeconfig.Provisioning("%s is creating", origin)
	case "deleting", "deleted":
		return nil, kubeconfig.Absent("%s is %s", origin, c.Status)
	case "pool_required":
		return nil, fmt.Errorf("%s has no node pool: add one", origin)
	case "locked":
		return nil, fmt.Errorf("%s is locked by Scaleway", origin)
	}
	// Unredacted, it would hold the cluster's admin token, which IAM does not govern.
	var file struct{ Content []byte }
	if _, err := s.api.JSON(ctx, http.MethodGet, "/clusters/"+url.PathEscape(c.ID)+"/kubeconfig?redacted=true", nil, &file); err != nil {
		return nil, err
	}
	found, err := kubeconfig.Downloaded(origin, file.Content)
	if err != nil {
		return nil, err
	}
	for _, user := range found.Config.AuthInfos {
		if user.Token == "REDACTED_TOKEN" {
			user.Token = s.key
		}
	}
	return found, nil
}

func (s *source) find(ctx context.Context) (matches []cluster, err error) {
	if kubeconfig.UUID.MatchString(s.name) {
		var c cluster
		if _, err = s.api.JSON(ctx, http.MethodGet, "/clusters/"+s.name, nil, &c); httpclient.StatusOf(err) != http.StatusNotFound {
			return []cluster{c}, err
		}
	}
	query := url.Values{"name": {s.name}, "page_size": {"100"}}
	if s.project != "" {
		query.Set("project_id", s.project)
	}
	for number, seen := 1, 0; ; number++ {
		var page struct {
			Clusters []cluster
			Total    *int `json:"total_count"`
		}
		query.Set("page", strconv.Itoa(number))
		if _, err := s.api.JSON(ctx, http.MethodGet, "/clusters?"+query.Encode(), nil, &page); err != nil {
			return nil, err
		}
		if page.Total == nil {
			return nil, errors.New("malformed reply: it is no list of clusters")
		}
		seen += len(page.Clusters)
		// The filter matches parts of names, and a cluster's predecessor may still be listed.
		matches = append(matches, slices.DeleteFunc(page.Clusters, func(c cluster) bool { return c.Name != s.name || strings.HasPrefix(c.Status, "delet") })...)
		if seen >= *page.Total || len(page.Clusters) == 0 {
			return matches, nil
		}
	}
}
