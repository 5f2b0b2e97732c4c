package e2e

import (
	"cmp"
	"encoding/base64"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/fluxstrap/fluxstrap/test/expect"
	"github.com/fluxstrap/fluxstrap/test/testbed"
)

// gateway is a company's proxy: it wants a password, and it alone knows where testbed.ProxiedHost is.
type gateway struct {
	t        *testing.T
	password string
	lock     sync.Mutex
	reached  map[string]bool
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	port, known := strings.CutPrefix(r.Host, testbed.ProxiedHost+":")
	if !known {
		g.t.Errorf("the proxy was asked for %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
		return
	}
	if r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("ci:"+g.password)) {
		w.WriteHeader(http.StatusProxyAuthRequired)
		return
	}
	g.lock.Lock()
	g.reached["https://127.0.0.1:"+port] = true
	g.lock.Unlock()
	server, dialErr := net.Dial("tcp", "127.0.0.1:"+port)
	client, _, err := http.NewResponseController(w).Hijack()
	if err := cmp.Or(dialErr, err); err != nil {
		g.t.Errorf("the proxy: %v", err)
		return
	}
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go pipe(server, client)
	pipe(client, server)
}

func TestARunnerBehindAProxyReachesGitAndTheClusterThroughIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	g := &gateway{t: t, password: "the-proxys-password", reached: map[string]bool{}}
	server := httptest.NewServer(g)
	defer server.Close()
	w.secrets.Add(g.password)
	proxied := func(url string) string { return strings.Replace(url, "127.0.0.1", testbed.ProxiedHost, 1) }
	w.set(with{
		"kubeconfig-from": "token", "kubeconfig": "", "kube-server": proxied(w.Server), "kube-ca": w.CA, "kube-token": w.Token,
		"git-url": proxied(w.repo.HTTPS), "sync-url": w.repo.HTTPS,
	})

	w.env = with{"HTTPS_PROXY": strings.Replace(server.URL, "//", "//ci:an-old-password@", 1)}
	w.refuses(t, "plan", nil, "Proxy Authentication Required")

	w.env = with{"https_proxy": strings.Replace(server.URL, "//", "//ci:"+g.password+"@", 1)}
	expect.Equal(t, "revision", w.must(t, "bootstrap").Revision, "main@sha1:"+w.repo.Head(t, "main"))
	g.lock.Lock()
	defer g.lock.Unlock()
	expect.Contains(t, strings.Join(slices.Collect(maps.Keys(g.reached)), " "), w.Server, w.git.URL)
}
