package credential

import (
	"bytes"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fluxstrap/fluxstrap/internal/cluster"
	"github.com/fluxstrap/fluxstrap/internal/flux"
	"github.com/fluxstrap/fluxstrap/internal/plan"
	"github.com/fluxstrap/fluxstrap/internal/render"
)

// The keys of the Git Secret, as source-controller reads them.
const (
	keyIdentity       = "identity"
	keyPublic         = "identity.pub"
	keyKnownHosts     = "known_hosts"
	keyUsername       = "username"
	keyPassword       = "password"
	keyBearer         = "bearerToken"
	keyCA             = "ca.crt"
	keyAppID          = "githubAppID"
	keyAppInstall     = "githubAppInstallationID"
	keyAppOwner       = "githubAppInstallationOwner"
	keyAppPrivateKey  = "githubAppPrivateKey"
	keyAppBaseURL     = "githubAppBaseURL"
	keyPendingDeploy  = "fluxstrap.next-identity" // not Flux's: a deploy key that is not yet in use
	gitCredentialRole = "git-credential"
)

// credentialKeys go when another credential comes: Flux would prefer some of them to it.
var credentialKeys = []string{
	keyIdentity, keyPublic, keyUsername, keyPassword, keyBearer,
	keyAppID, keyAppInstall, keyAppOwner, keyAppPrivateKey, keyAppBaseURL,
}

type data = map[string][]byte

// secretWrite is a Secret as it is, and as it should be.
type secretWrite struct {
	live   *corev1.Secret // nil if absent
	wanted *corev1.Secret
}

// edit starts from the live Secret, or from a new one that is marked as the tool's.
func edit(live *corev1.Secret, namespace, name, role string) *secretWrite {
	wanted := &corev1.Secret{}
	wanted.Namespace, wanted.Name = namespace, name
	wanted.Data, wanted.Labels, wanted.Annotations = data{}, map[string]string{}, map[string]string{}
	if live == nil {
		wanted.Labels[flux.LabelManagedBy], wanted.Labels[flux.LabelComponent] = flux.Tool, role
	} else {
		wanted.Type = live.Type
		maps.Copy(wanted.Data, live.Data)
		maps.Copy(wanted.Labels, live.Labels)
		maps.Copy(wanted.Annotations, live.Annotations)
	}
	return &secretWrite{live, wanted}
}

// set stores a value, unless the same one is there with other space around it.
func (w *secretWrite) set(key string, value []byte) {
	if !sameValue(w.wanted.Data[key], value) {
		w.wanted.Data[key] = value
	}
}

func sameValue(a, b []byte) bool { return bytes.Equal(bytes.TrimSpace(a), bytes.TrimSpace(b)) }

// holds reports whether the Secret already has just this credential.
func (w *secretWrite) holds(credential data) bool {
	return w.live != nil && !slices.ContainsFunc(credentialKeys, func(key string) bool {
		return key != keyPublic && !sameValue(w.live.Data[key], credential[key])
	})
}

func (w *secretWrite) changes() plan.Plan {
	change := plan.Change{Target: plan.Cluster, Action: plan.Create, Name: secretID(w.wanted).String()}
	if w.live != nil {
		change.Action, change.Diff = plan.Update, cluster.FieldDiff(forDiff(w.live), forDiff(w.wanted))
		if change.Diff == "" && maps.Equal(w.live.Annotations, w.wanted.Annotations) {
			return nil
		}
	}
	return plan.Plan{change}
}

// forDiff leaves out fingerprints: a plan's new key is not the one that the bootstrap will make.
func forDiff(secret *corev1.Secret) flux.Object {
	shown := &corev1.Secret{Data: secret.Data}
	shown.Labels, shown.Annotations = secret.Labels, maps.Clone(secret.Annotations)
	delete(shown.Annotations, flux.MarkDeployKey)
	delete(shown.Annotations, flux.MarkRetiredKeys)
	return cluster.SecretObject(shown)
}

func (w *secretWrite) store(ctx context.Context, c *cluster.Cluster) error {
	if w.changes() == nil {
		return nil
	}
	return c.PutSecret(ctx, w.live, w.wanted)
}

func secretID(secret *corev1.Secret) flux.ID {
	return flux.NewID(flux.Secret, secret.Namespace, secret.Name)
}

// fits reports whether a Secret has what Flux needs for this way of reaching Git.
func fits(secret *corev1.Secret, access render.Access) bool {
	if secret == nil {
		return false
	}
	has := func(key string) bool { return len(secret.Data[key]) > 0 }
	switch {
	case access.URL.IsSSH():
		return has(keyIdentity)
	case access.Provider == providerGitHub:
		return has(keyAppPrivateKey)
	}
	return has(keyPassword) && has(keyUsername) || has(keyBearer) || has(corev1.TLSCertKey) || !has(keyIdentity) && !has(keyAppPrivateKey)
}
