package release

import (
	"fmt"

	"github.com/Masterminds/semver/v3"
)

// oldestKubernetes is, for Flux 2.0, 2.1 and so on, the oldest minor version of
// Kubernetes 1 that its `flux check` accepts.
var oldestKubernetes = []uint64{24, 25, 26, 28, 28, 30, 31, 32, 33, 33}

// CheckKubernetes refuses a server that is too old for a Flux release. A
// release newer than the table needs at least what the last one in it does.
func CheckKubernetes(fluxVersion, serverVersion string) error {
	flux, err := semver.NewVersion(fluxVersion)
	if err != nil {
		return err
	}
	server, err := semver.NewVersion(serverVersion)
	if err != nil {
		return nil //nolint:nilerr // a vendor's odd version is no reason to refuse
	}
	oldest := oldestKubernetes[min(flux.Minor(), uint64(len(oldestKubernetes)-1))]
	if server.Major() > 1 || server.Minor() >= oldest {
		return nil
	}
	remedy := "Upgrade the cluster"
	for minor, needs := range oldestKubernetes {
		if needs <= server.Minor() {
			remedy = fmt.Sprintf("Upgrade the cluster, or set flux-version to a 2.%d release", minor)
		}
	}
	return fmt.Errorf("flux-version: Flux %s needs Kubernetes 1.%d or later, and the cluster runs %s.\n%s", fluxVersion, oldest, serverVersion, remedy)
}

// Older reports whether one version comes before another. An unknown one does not.
func Older(version, than string) bool {
	a, errA := semver.NewVersion(version)
	b, errB := semver.NewVersion(than)
	return errA == nil && errB == nil && a.LessThan(b)
}
