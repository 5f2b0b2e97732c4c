package githosts

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"path"
	"strconv"
	"strings"
)

// The programs of a Git server, and the rights that each needs.
var services = map[string]rights{"git-upload-pack": read, "git-receive-pack": write}

func (s *Server) serveGit(w http.ResponseWriter, request *http.Request) {
	name, service := path.Split(request.URL.Path)
	name, advertises := strings.CutSuffix(name, "/info/")
	if advertises {
		service = request.URL.Query().Get("service")
	}
	if services[service] == none {
		http.NotFound(w, request)
		return
	}
	if advertises && s.Kind == GitLab && !strings.HasSuffix(name, ".git") {
		http.Redirect(w, request, s.URL+name+".git/info/refs?service="+service, http.StatusMovedPermanently)
		return
	}
	user, token, _ := request.BasicAuth()
	s.mu.Lock()
	who, known := s.accounts[token]
	if who.isJob && s.Kind == GitLab && user != "gitlab-ci-token" {
		who, known = account{}, false
	}
	r := s.repoAt(strings.TrimSuffix(name, "/"))
	has, isAzure := who.rightsOn(r), r != nil && r.isAzure
	s.mu.Unlock()
	switch {
	case has >= services[service]:
		r.serveService(w, request, service, isAzure && services[service] == read)
	case !known:
		w.Header().Set("WWW-Authenticate", `Basic realm="Git"`)
		http.Error(w, "HTTP Basic: Access denied", http.StatusUnauthorized)
	case has == none:
		http.Error(w, "Repository not found.", http.StatusNotFound)
	default:
		http.Error(w, "You are not allowed to upload code.", http.StatusForbidden)
	}
}

func (r *Repo) serveService(w http.ResponseWriter, request *http.Request, service string, likeAzure bool) {
	args := []string{strings.TrimPrefix(service, "git-"), "--stateless-rpc", "."}
	if request.Method == http.MethodGet {
		refs, err := r.run("", append(args, "--advertise-refs")...)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		if likeAzure {
			refs = withoutCapabilities(refs, "multi_ack_detailed", "no-done", "filter", "ofs-delta")
		}
		w.Header().Set("Content-Type", "application/x-"+service+"-advertisement")
		_, _ = io.WriteString(w, packet("# service="+service+"\n")+"0000"+refs)
		return
	}
	from := request.Body
	if request.Header.Get("Content-Encoding") == "gzip" {
		if unzipped, err := gzip.NewReader(from); err == nil {
			from = unzipped
		}
	}
	body, _ := io.ReadAll(from) // git complains of a request that is cut short
	if likeAzure && !bytes.Contains(body, []byte(" multi_ack ")) {
		http.Error(w, "TF401041: Clients must support multi-ack.", http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/x-"+service+"-result")
	cmd := r.command(request.Context(), args...)
	cmd.Stdin, cmd.Stdout = bytes.NewReader(body), w
	if cmd.Run() == nil && services[service] == write {
		r.change(r.movePullRefs)
	}
}

func packet(text string) string { return fmt.Sprintf("%04x%s", len(text)+4, text) }

func withoutCapabilities(advertisement string, names ...string) string {
	length, _ := strconv.ParseUint(advertisement[:4], 16, 16)
	if length == 0 {
		return advertisement
	}
	first := advertisement[4:length]
	for _, name := range names {
		first = strings.Replace(first, " "+name, "", 1)
	}
	return packet(first) + advertisement[length:]
}
