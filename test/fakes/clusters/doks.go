package clusters

import (
	"net/http"
	"testing"
)

// NewDOKS starts DigitalOcean's API. It also lists a namesake that is being deleted.
func NewDOKS(t testing.TB, cluster Cluster) *Fake {
	f := newFake(t, "doks", cluster)
	f.Pages, f.Provisions = true, true
	f.Env["DIGITALOCEAN_API_URL"], f.Env["DIGITALOCEAN_ACCESS_TOKEN"] = f.URL, f.issue("api")
	server := f.front(f.bears("cluster"))
	f.PluginKubeconfig = kubeconfig(server, f.CA,
		plugin("doctl", "kubernetes", "cluster", "kubeconfig", "exec-credential", "--version=v1beta1", "--context=default", ID))
	entry := func(id, name, state string) object {
		return object{"id": id, "name": name, "region": "ams3", "status": object{"state": state}}
	}
	f.mux.Handle("GET /v2/kubernetes/clusters", guarded(f.bears("api"), func(w http.ResponseWriter, r *http.Request) {
		page := []object{entry("other", Name+"-2", "running"), entry("old", Name, "deleting")}
		links := object{"pages": object{"next": f.nextPage(r, "page")}}
		if f.secondPage(r, "page") {
			page, links = f.ifThere(entry(ID, Name, f.status("running", "provisioning"))), object{}
		}
		reply(w, http.StatusOK, object{"kubernetes_clusters": page, "links": links, "meta": object{"total": 3}})
	}))
	f.mux.Handle("GET /v2/kubernetes/clusters/"+ID+"/credentials", guarded(f.bears("api"), func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("expiry_seconds") != "3600" {
			t.Error("DigitalOcean was asked for a token that does not end in an hour")
		}
		reply(w, http.StatusOK, object{"server": server, "certificate_authority_data": encoded(f.CA), "token": f.issue("cluster"), "expires_at": inAnHour()})
	}))
	return f
}
