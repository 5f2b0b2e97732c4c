package testbed

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

// ProxiedHost is a second name of the API server and of Gitea. Unlike an address on loopback, Go sends it to a proxy.
const ProxiedHost = "proxied.localhost"

// An identity is a loopback server's certificate and key, and the private CA that signed it, in PEM.
// The certificate of its admin has the same key.
type identity struct{ ca, cert, adminCert, key string }

// Two CAs, so that a test notices one being trusted in place of the other.
var (
	clusterIdentity = sync.OnceValues(func() (identity, error) { return newIdentity("kubernetes") })
	giteaIdentity   = sync.OnceValues(func() (identity, error) { return newIdentity("gitea") })
)

func newIdentity(name string) (identity, error) {
	caKey, caErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(caErr, err); err != nil {
		return identity{}, err
	}
	from, until := time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: name + " testbed CA"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	server := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: from, NotAfter: until,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{"localhost", ProxiedHost},
	}
	admin := &x509.Certificate{
		Subject: pkix.Name{CommonName: "pipeline", Organization: []string{"system:masters", productGroup}}, NotBefore: from, NotAfter: until,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	caDER, caErr := x509.CreateCertificate(rand.Reader, ca, ca, caKey.Public(), caKey)
	certDER, certErr := x509.CreateCertificate(rand.Reader, server, ca, key.Public(), caKey)
	adminDER, adminErr := x509.CreateCertificate(rand.Reader, admin, ca, key.Public(), caKey)
	keyDER, keyErr := x509.MarshalECPrivateKey(key)
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return identity{encode("CERTIFICATE", caDER), encode("CERTIFICATE", certDER), encode("CERTIFICATE", adminDER), encode("EC PRIVATE KEY", keyDER)},
		errors.Join(caErr, certErr, adminErr, keyErr)
}

// NewSSHKey makes an Ed25519 key pair that no server knows, as ssh-keygen writes it.
func NewSSHKey(t T) (private, public string) {
	t.Helper()
	private, public, err := newSSHKey("ed25519")
	must(t, err)
	return private, public
}

func newSSHKey(kind string) (private, public string, err error) {
	var key crypto.Signer
	switch kind {
	case "rsa":
		key, err = rsa.GenerateKey(rand.Reader, 2048)
	case "ecdsa":
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	default:
		_, key, err = ed25519.GenerateKey(rand.Reader)
	}
	if err != nil {
		return "", "", err
	}
	block, privateErr := ssh.MarshalPrivateKey(key, "")
	publicKey, publicErr := ssh.NewPublicKey(key.Public())
	if err := errors.Join(privateErr, publicErr); err != nil {
		return "", "", err
	}
	return string(pem.EncodeToMemory(block)), string(ssh.MarshalAuthorizedKey(publicKey)), nil
}
