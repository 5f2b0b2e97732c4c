package rancher

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/fluxstrap/fluxstrap/internal/httpclient"
	"github.com/fluxstrap/fluxstrap/internal/kubeconfig"
)

const directTokenLife = time.Hour

// direct serves a context of the authorized cluster endpoint. Only a generated
// kubeconfig lists those, and it comes with a token of 30 days. That is deleted
// at once, for one which soon ends by itself if the job is killed.
func (s *source) direct(ctx context.Context, origin, id string) (*kubeconfig.Found, error) {
	if _, err := s.api.JSON(ctx, http.MethodGet, "/v3/tokens?limit=1", nil, nil); err != nil {
		return nil, fmt.Errorf("kube-context %q is not Rancher's proxy and needs a token of its own, which rancher-token could not delete again: %w. "+
			"Leave kube-context out, or give a token with no scope", s.Config.Context, err)
	}
	var reply struct{ Config string }
	if _, err := s.api.JSON(ctx, http.MethodPost, "/v3/clusters/"+url.PathEscape(id)+"?action=generateKubeconfig", nil, &reply); err != nil {
		return nil, err
	}
	found, err := kubeconfig.Downloaded(origin, []byte(reply.Config))
	if err != nil {
		return nil, err
	}
	for _, user := range found.Config.AuthInfos {
		s.Secrets.Add(user.Token)
		if err := s.deleteToken(context.WithoutCancel(ctx), user.Token); err != nil {
			return nil, err
		}
	}
	made := &madeTokens{source: s, cluster: id}
	found.Tokens, found.Revoke = made.add, made.revoke
	return found, nil
}

func (s *source) deleteToken(ctx context.Context, token string) error {
	if token == "" || token == s.token {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	name, _, _ := strings.Cut(token, ":")
	_, err := s.api.JSON(ctx, http.MethodDelete, "/v3/tokens/"+url.PathEscape(name), nil, nil)
	if err != nil && httpclient.StatusOf(err) != http.StatusNotFound {
		return fmt.Errorf("cannot delete Rancher's token %s: %w", name, err)
	}
	return nil
}

type madeTokens struct {
	*source
	cluster string
	mu      sync.Mutex
	tokens  []string
}

func (m *madeTokens) add(ctx context.Context) (kubeconfig.Token, error) {
	request := struct {
		TTL         int64  `json:"ttl"`
		Description string `json:"description"`
		ClusterID   string `json:"clusterId"`
	}{directTokenLife.Milliseconds(), "fluxstrap", m.cluster}
	var reply struct{ Token string }
	expiry := time.Now().Add(directTokenLife)
	if _, err := m.api.JSON(ctx, http.MethodPost, "/v3/tokens", request, &reply); err != nil {
		return kubeconfig.Token{}, err
	}
	if reply.Token == "" {
		return kubeconfig.Token{}, errors.New("malformed reply from Rancher: it holds no token")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tokens = append(m.tokens, reply.Token)
	return kubeconfig.Token{Value: reply.Token, Expiry: expiry}, nil
}

func (m *madeTokens) revoke(ctx context.Context) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, token := range m.tokens {
		err = errors.Join(err, m.deleteToken(ctx, token))
	}
	return err
}
