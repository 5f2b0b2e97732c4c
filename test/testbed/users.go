package testbed

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// productGroup holds the users that the product runs as. It has no rights; the audit policy selects it.
	productGroup = "testbed:product"
	// The API server reads its tokens only at the start, so KubeconfigFor draws on users made beforehand.
	spareUsers = 200

	auditLog = "audit.jsonl"
	// A deletion says in its body whether it is a dry run.
	auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
rules:
- {level: Request, userGroups: ["` + productGroup + `"], verbs: [delete, deletecollection]}
- {level: Metadata, userGroups: ["` + productGroup + `"], verbs: [create, update, patch]}
`
)

func (c *Cluster) spareUser(number int) (name, token string) {
	name = fmt.Sprintf("limited-%d", number)
	return name, fmt.Sprintf("%x", sha256.Sum224([]byte(c.Token+name)))
}

func (c *Cluster) tokenFile(adminToken string) string {
	var file strings.Builder
	fmt.Fprintf(&file, "%s,admin,admin,system:masters\n", adminToken)
	fmt.Fprintf(&file, "%s,pipeline,pipeline,\"system:masters,%s\"\n", c.Token, productGroup)
	for number := 1; number <= spareUsers; number++ {
		name, token := c.spareUser(number)
		fmt.Fprintf(&file, "%s,%s,%[2]s,%s\n", token, name, productGroup)
	}
	return file.String()
}

func (c *Cluster) kubeconfig(user, token string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: testbed
contexts:
- name: testbed
  context:
    cluster: testbed
    user: %[1]s
clusters:
- name: testbed
  cluster:
    server: %[3]s
    certificate-authority-data: %[4]s
users:
- name: %[1]s
  user:
    token: %[2]s
`, user, token, c.Server, base64.StdEncoding.EncodeToString([]byte(c.CA)))
}

// KubeconfigFor returns the path of a kubeconfig for a new user with just these cluster-wide rights. Writes watches it too.
func (c *Cluster) KubeconfigFor(t T, rules ...rbacv1.PolicyRule) string {
	t.Helper()
	number := int(c.usersMade.Add(1))
	if number > spareUsers {
		t.Fatalf("testbed: a cluster has only %d users for KubeconfigFor", spareUsers)
	}
	name, token := c.spareUser(number)
	if len(rules) > 0 {
		c.grant(t, name, rules)
	}
	must(t, writeFiles(c.dir, map[string]string{name + ".kubeconfig": c.kubeconfig(name, token)}))
	return filepath.Join(c.dir, name+".kubeconfig")
}

func (c *Cluster) grant(t T, user string, rules []rbacv1.PolicyRule) {
	t.Helper()
	ctx, rbac, meta := context.Background(), c.Clientset.RbacV1(), metav1.ObjectMeta{Name: "testbed:" + user}
	// The right to a path that serves nothing shows when the authorizer has learnt of the role.
	const marker = "/testbed/granted"
	rules = append(slices.Clone(rules), rbacv1.PolicyRule{Verbs: []string{"get"}, NonResourceURLs: []string{marker}})
	_, err := rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, metav1.CreateOptions{})
	must(t, err)
	_, err = rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	}, metav1.CreateOptions{})
	must(t, err)

	question := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user, NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: "get", Path: marker},
	}}
	must(t, await("the rights of "+user, func() (bool, error) {
		answer, err := c.Clientset.AuthorizationV1().SubjectAccessReviews().Create(ctx, question, metav1.CreateOptions{})
		return err == nil && answer.Status.Allowed, err
	}))
}

// A Write is a request to change something. Resource is the lower-case plural, without its group.
type Write struct{ Verb, Resource, Subresource, Namespace, Name string }

type auditEvent struct {
	AuditID, Stage, Verb, RequestURI string
	ObjectRef                        struct{ APIGroup, Resource, Subresource, Namespace, Name string }
	RequestObject                    struct{ DryRun []string }
	ResponseStatus                   struct{ Code int }
}

// Writes lists the successful writes of the product's users so far, in order. Dry runs and reviews of rights are not writes.
func (c *Cluster) Writes(t T) []Write {
	t.Helper()
	var writes []Write
	// A request is logged before it is handled, but its outcome may be logged after the client has the answer.
	var awaited map[string]bool
	must(t, await("the audit log", func() (bool, error) {
		events, err := c.auditEvents()
		first := awaited == nil
		if first {
			awaited = map[string]bool{}
		}
		writes = nil
		for _, event := range events {
			if event.Stage == "RequestReceived" {
				if first {
					awaited[event.AuditID] = true
				}
				continue
			}
			delete(awaited, event.AuditID)
			if ref := event.ObjectRef; event.isWrite() {
				writes = append(writes, Write{event.Verb, ref.Resource, ref.Subresource, ref.Namespace, ref.Name})
			}
		}
		return len(awaited) == 0, err
	}))
	return writes
}

func (c *Cluster) auditEvents() ([]auditEvent, error) {
	log, err := os.ReadFile(filepath.Join(c.dir, auditLog))
	if err != nil {
		return nil, err
	}
	var events []auditEvent
	for line := range bytes.Lines(log[:bytes.LastIndexByte(log, '\n')+1]) {
		var event auditEvent
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, err
		}
		events = append(events, event)
	}
	return events, nil
}

func (e auditEvent) isWrite() bool {
	_, rawQuery, _ := strings.Cut(e.RequestURI, "?")
	query, _ := url.ParseQuery(rawQuery)
	dryRun := query.Has("dryRun") || len(e.RequestObject.DryRun) > 0
	review := e.ObjectRef.APIGroup == "authorization.k8s.io" || e.ObjectRef.APIGroup == "authentication.k8s.io"
	return e.Stage == "ResponseComplete" && e.ResponseStatus.Code/100 == 2 && !dryRun && !review
}
