package tools

import (
	_ "embed"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
)

var (
	//go:embed npm/package.json
	npmPackage []byte
	//go:embed npm/package-lock.json
	npmLock []byte
)

// installFromNPM returns a script, which needs the folder of Path("node") on PATH.
func installFromNPM(program string) (string, error) {
	npm, err := nodejs.find("npm")
	if err != nil {
		return "", err
	}
	dir, err := Cached("npm-"+Digest(npmLock), func(dir string) error {
		if err := errors.Join(
			os.MkdirAll(dir, 0o755),
			os.WriteFile(filepath.Join(dir, "package.json"), npmPackage, 0o644),
			os.WriteFile(filepath.Join(dir, "package-lock.json"), npmLock, 0o644),
		); err != nil {
			return err
		}
		cmd := exec.Command(npm, "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATH="+filepath.Dir(npm)+string(os.PathListSeparator)+os.Getenv("PATH"))
		return runWithProgress("installing "+program+" from npm", cmd)
	})
	return filepath.Join(dir, "node_modules", ".bin", program), err
}
