package gke

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/fluxstrap/fluxstrap/internal/ci"
	"github.com/fluxstrap/fluxstrap/internal/kubeconfig"
	"github.com/fluxstrap/fluxstrap/internal/secret"
)

func TestTheDNSEndpointIsUsedWithoutTheClustersCAWhenThereIsNoPublicIP(t *testing.T) {
	const dns = `"dnsEndpointConfig": {"endpoint": "a.gke.goog", "allowExternalTraffic": true}`
	for _, c := range []struct{ endpoint, config, host, ca string }{
		{"203.0.113.1", dns + `, "ipEndpointsConfig": {"enabled": true, "enablePublicEndpoint": true}`, "203.0.113.1", "CA"},
		{"10.0.0.2", dns + `, "ipEndpointsConfig": {"enabled": true}`, "a.gke.goog", ""},
		{"a.gke.goog", `"ipEndpointsConfig": {"enabled": false}`, "a.gke.goog", ""},
	} {
		var got cluster
		err := json.Unmarshal([]byte(`{"endpoint": "`+c.endpoint+`", "masterAuth": {"clusterCaCertificate": "CA"}, "controlPlaneEndpointsConfig": {`+c.config+`}}`), &got)
		if host, ca := got.address(); err != nil || host != c.host || ca != c.ca {
			t.Errorf("%s: got %s with the CA %q, %v", c.config, host, ca, err)
		}
	}
}

func TestUnusableCredentialsAreExplainedAndNotQuoted(t *testing.T) {
	for value, want := range map[string]string{
		`{"type": "external_account", "credential_source": {"environment_id": "aws1"}}`: "instance metadata",
		`{"type": "service_account", "private_key": "hidden"}`:                          "private_key is damaged",
		`{"type": "service_account", "private_key": "hidden`:                            "not the JSON",
		`hidden`: "neither JSON nor the path",
	} {
		_, _, err := login(kubeconfig.Deps{Secrets: &secret.Set{}, Job: ci.Job{Env: ci.Env{"GOOGLE_CREDENTIALS": value}}})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hidden") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
