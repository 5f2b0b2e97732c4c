package archive

import (
	"archive/zip"
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/fluxstrap/fluxstrap/internal/kubeconfig"
)

const config = "clusters: [{name: prod, cluster: {server: https://prod}}]\n"

// zipped takes names and contents in turn.
func zipped(files ...string) []byte {
	var buffer bytes.Buffer
	archive := zip.NewWriter(&buffer)
	for i := 0; i < len(files); i += 2 {
		file, _ := archive.Create(files[i])
		_, _ = file.Write([]byte(files[i+1]))
	}
	_ = archive.Close()
	return buffer.Bytes()
}

func TestTheKubeconfigIsFoundOrTheChoicesAreListed(t *testing.T) {
	two := zipped("eu/", "", "eu/config", config, "us/config", config, "notes", "apiVersion: v1")
	var large []string
	for i := range MaxSize/kubeconfig.MaxSize + 1 {
		large = append(large, fmt.Sprint(i), strings.Repeat("\x00", kubeconfig.MaxSize))
	}
	for _, c := range []struct {
		data       []byte
		name, want string
	}{
		{[]byte(config), "config", "found: it"},
		{zipped("a", "text", "b", config), "", "found: b in it"},
		{zipped("config", config), "build/out/config", "found: config in it"},
		{two, "us/config", "found: us/config in it"},
		{two, "", "one of: eu/config, us/config"},
		{two, "config", "one of: eu/config, us/config"},
		{two, "typo", `no file "typo", only: eu/config, us/config, notes`},
		{zipped("a", "", "b", ""), "", "holds no kubeconfig, only: a, b"},
		{two[:len(two)-9], "", "is damaged"},
		{zipped("config", strings.Repeat(" ", kubeconfig.MaxSize+1)), "", "limit of 4 MiB"},
		{zipped(large...), "", "limit of 64 MiB"},
	} {
		found, err := Find("it", c.data, c.name)
		got := fmt.Sprint(err)
		if err == nil {
			got = "found: " + found.Origin
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func FuzzFind(f *testing.F) {
	f.Add(zipped("a", "text", "b/config", config), "config")
	f.Add([]byte(config), "")
	f.Fuzz(func(t *testing.T, data []byte, name string) {
		if found, err := Find("it", data, name); err == nil && (found.Config == nil || found.Local) {
			t.Errorf("got %+v, want a kubeconfig that is not trusted", found)
		}
	})
}
