package testbed

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"
)

// KubernetesVersion makes the cluster report a minor version, such as "1.31". From 1.31 to 1.34 it also serves that
// version's APIs; for any other only the report differs.
func KubernetesVersion(version string) ClusterOption {
	return func(s *settings) { s.version = version }
}

func (s settings) versionArgs() []string {
	if !slices.Contains([]string{"1.31", "1.32", "1.33"}, s.version) {
		return nil
	}
	return []string{"--emulated-version=" + s.version}
}

// reportVersion returns the address of a proxy that answers /version itself,
// because an API server that emulates a version still reports its own.
func (c *Cluster) reportVersion(t T, id identity) string {
	t.Helper()
	target, err := url.Parse(c.Server)
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.FlushInterval, proxy.ErrorLog = -1, log.New(io.Discard, "", 0)
	proxy.Transport, err = rest.TransportFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: []byte(id.ca)}})
	must(t, err)
	certificate, err := tls.X509KeyPair([]byte(id.cert), []byte(id.key))
	must(t, err)

	major, minor, _ := strings.Cut(c.version, ".")
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.TrimSuffix(r.URL.Path, "/") != "/version" {
			proxy.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(version.Info{Major: major, Minor: minor, GitVersion: "v" + c.version + ".0"})
	}))
	server.EnableHTTP2, server.TLS = true, &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.Config.ErrorLog = proxy.ErrorLog
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}
