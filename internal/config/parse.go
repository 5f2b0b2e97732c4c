package config

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/Masterminds/semver/v3"
	"github.com/go-git/go-git/v5/plumbing"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The kinds of ref that a cluster can follow.
const (
	RefBranch = "branch"
	RefTag    = "tag"
	RefSemver = "semver"
	RefCommit = "commit"
)

// Ref is what the cluster follows. A branch has no Value: it is git-branch.
type Ref struct{ Kind, Value string }

func (r Ref) String() string { return strings.TrimSuffix(r.Kind+":"+r.Value, ":") }

// Pinned reports whether the cluster follows something other than the branch.
func (r Ref) Pinned() bool { return r.Kind != "" && r.Kind != RefBranch }

var fullCommit = regexp.MustCompile(`^[0-9a-f]{40}$`)

// ParseRef reads a value of sync-ref.
func ParseRef(s string) (Ref, error) {
	kind, value, _ := strings.Cut(s, ":")
	ref := Ref{strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(value)}
	switch ref.Kind {
	case RefBranch:
		if ref.Value != "" {
			return Ref{}, errors.New("branch takes no name: the cluster then follows git-branch")
		}
	case RefTag:
		ref.Value = strings.TrimPrefix(ref.Value, "refs/tags/")
		if plumbing.NewTagReferenceName(ref.Value).Validate() != nil {
			return Ref{}, fmt.Errorf("%q is not a tag's name", ref.Value)
		}
	case RefSemver:
		if _, err := semver.NewConstraint(ref.Value); err != nil {
			return Ref{}, fmt.Errorf("%q is not a semver range, such as >=1.0 <2", ref.Value)
		}
	case RefCommit:
		if ref.Value = strings.ToLower(ref.Value); !fullCommit.MatchString(ref.Value) {
			return Ref{}, fmt.Errorf("%q is not a whole commit id: Flux needs all 40 digits", ref.Value)
		}
	default:
		return Ref{}, fmt.Errorf("%q is not branch, tag:<name>, semver:<range> or commit:<sha>", s)
	}
	return ref, nil
}

// ParseVersion returns a Flux version in the form v2.8.8.
func ParseVersion(s string) (string, error) {
	version, err := semver.StrictNewVersion(strings.TrimPrefix(strings.ToLower(s), "v"))
	if err != nil || version.Metadata() != "" {
		return "", fmt.Errorf("%q is not an exact Flux version, such as 2.8.8", s)
	}
	if version.Major() < 2 {
		return "", fmt.Errorf("%q is older than Flux 2.0.0", s)
	}
	return "v" + version.String(), nil
}

// CleanPath returns a folder of the repository as a/b, or "." for its root.
func CleanPath(s string) (string, error) {
	clean := path.Clean(strings.TrimLeft(strings.ReplaceAll(s, `\`, "/"), "/"))
	parts := strings.Split(strings.ToLower(clean), "/")
	switch {
	case parts[0] == "..":
		return "", fmt.Errorf("%q leaves the repository", s)
	case slices.Contains(parts, ".git"), strings.ContainsFunc(s, unicode.IsControl):
		return "", fmt.Errorf("%q cannot be a folder in Git", s)
	}
	return clean, nil
}

func parseBranch(s string) (string, error) {
	s = strings.TrimPrefix(s, "refs/heads/")
	if plumbing.NewBranchReferenceName(s).Validate() != nil {
		return "", fmt.Errorf("%q is not a branch's name", s)
	}
	return s, nil
}

var nameAndEmail = regexp.MustCompile(`^([^<>\n\x00]*[^<>\s\x00])\s*<([^<>\s\x00]+)>$`)

func parseAuthor(s string) (Author, error) {
	match := nameAndEmail.FindStringSubmatch(s)
	if match == nil {
		return Author{}, fmt.Errorf("%q is not of the form Name <email>", s)
	}
	return Author{match[1], match[2]}, nil
}

func parseLabel(s string) (string, error) {
	if len(validation.IsDNS1123Label(strings.ToLower(s))) > 0 {
		return "", fmt.Errorf("%q is not a Kubernetes name: use up to 63 letters, digits and inner hyphens", s)
	}
	return strings.ToLower(s), nil
}

func parseDomain(s string) (string, error) {
	name := strings.TrimSuffix(strings.ToLower(s), ".")
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fmt.Errorf("%q is not a Kubernetes name: use letters, digits, and inner hyphens and dots", s)
	}
	return name, nil
}

func parseTaintKey(s string) (string, error) {
	if len(validation.IsQualifiedName(s)) > 0 {
		return "", fmt.Errorf("%q is not a taint's key, such as node.kubernetes.io/dedicated", s)
	}
	return s, nil
}

var registryName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]*(:\d+)?(/[a-z0-9._-]+)*$`)

func parseRegistry(s string) (string, error) {
	name := strings.TrimRight(strings.TrimPrefix(s, "https://"), "/")
	if !registryName.MatchString(name) {
		return "", fmt.Errorf("%q is not a registry, such as registry.example.com/fluxcd", s)
	}
	return name, nil
}

func parseCredentials(s string) (string, error) {
	if user, pass, _ := strings.Cut(s, ":"); user == "" || pass == "" {
		return "", errors.New("must be user:password")
	}
	return s, nil
}
