package rediscluster

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/pki"
	"github.com/bitspan/bitspan/operator/workload"
)

const (
	defaultUser = "default"
	// allRights also go to the replication user: Valkey's atomic migration writes keys as that user.
	allRights = "~* &* +@all"
	// mountTime is the longest that a kubelet takes to refresh a mounted Secret, with room to spare.
	mountTime = 3 * time.Minute

	authoritySuffix   = "-nodes-ca"
	certificateSuffix = "-nodes-tls"
)

// systemUsers are also the keys of their passwords in the system Secret.
var systemUsers = []string{node.OperatorUser, node.ReplicationUser, v1alpha1.ProxyUser}

// credentials are the rotations of a cluster.
type credentials struct {
	Passwords map[string]*rotation
	// Certificate's values are node.Certificate in JSON.
	Certificate rotation
}

// renewPasswords advances each user's rotation, and returns the users as the nodes should have them.
// A user whose Secret is unusable keeps the password that it had.
func (p *pass) renewPasswords(ctx context.Context, state *credentials, c clock) ([]node.User, error) {
	auth, err := p.generated(ctx, p.cluster.AuthSecretName(), v1alpha1.AuthPasswordKey)
	if err != nil {
		return nil, err
	}
	system, err := p.generated(ctx, p.cluster.SystemSecretName(), systemUsers...)
	if err != nil {
		return nil, err
	}
	rules, wanted := map[string]string{defaultUser: allRights}, map[string][]byte{defaultUser: auth[v1alpha1.AuthPasswordKey]}
	names := append([]string{defaultUser}, systemUsers...)
	for _, name := range systemUsers {
		rules[name], wanted[name] = allRights, bytes.TrimSpace(system[name])
	}
	for _, user := range p.cluster.Spec.Users {
		rules[user.Name] = user.Rules + " +asking +readonly"
		if ref := user.PasswordSecretRef; ref != nil {
			data, err := p.readSecret(ctx, ref.Name)
			if err != nil {
				return nil, err
			}
			if len(bytes.TrimSpace(data[ref.Key])) == 0 {
				p.problem(reasonBadSecret, "user %s needs a password in the key %s of Secret %s", user.Name, ref.Key, ref.Name)
			} else {
				wanted[user.Name] = data[ref.Key]
			}
			names = append(names, user.Name)
		}
	}

	var users []node.User
	rotations := map[string]*rotation{}
	for _, name := range names {
		r := cmp.Or(state.Passwords[name], &rotation{})
		want := wanted[name]
		if want == nil {
			want = r.Active
		}
		if want == nil {
			continue
		}
		r.advance(want, 0, c)
		rotations[name] = r
		if r.Next != nil {
			p.await(reasonRotating, "giving the nodes the new password of %s", name)
		}
		users = append(users, node.User{Name: name, Rules: rules[name], Hashes: hashes(r.accepted())})
	}
	state.Passwords = rotations
	return users, nil
}

// hashes covers each password as it is, and as node.BarePassword has it.
func hashes(passwords [][]byte) []string {
	var all []string
	for _, password := range passwords {
		for _, form := range [][]byte{password, node.BarePassword(password)} {
			if len(form) > 0 {
				all = append(all, fmt.Sprintf("%x", sha256.Sum256(form)))
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// generated returns a Secret's data, having given each of the keys a random password if it had none.
func (p *pass) generated(ctx context.Context, name string, keys ...string) (map[string][]byte, error) {
	secret := &corev1.Secret{ObjectMeta: kept(p.cluster, name)}
	_, err := controllerutil.CreateOrUpdate(ctx, p.client, secret, func() error {
		workload.DropInstanceLabel(secret)
		for _, key := range keys {
			if len(bytes.TrimSpace(secret.Data[key])) == 0 {
				if secret.Data == nil {
					secret.Data = map[string][]byte{}
				}
				secret.Data[key] = []byte(rand.Text())
			}
		}
		return nil
	})
	return secret.Data, err
}

// readSecret returns no data for a Secret that does not exist.
func (p *pass) readSecret(ctx context.Context, name string) (map[string][]byte, error) {
	var secret corev1.Secret
	if err := p.live.Get(ctx, p.key(name), &secret); err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	return secret.Data, nil
}

// renewCertificate advances the certificate's rotation, and returns what the nodes should have: the active
// certificate, and the authorities of all that are accepted. It returns nil while there has been no usable one.
func (p *pass) renewCertificate(ctx context.Context, r *rotation, c clock) (*node.Certificate, error) {
	name, data, err := p.certificateSource(ctx)
	if err != nil {
		return nil, err
	}
	want := node.Certificate{CA: data[pki.CAKey], Cert: data[corev1.TLSCertKey], Key: data[corev1.TLSPrivateKeyKey]}
	value, _ := json.Marshal(want)
	if err := checkCertificate(want, p.cluster.NodesHost(), c.now); err != nil {
		p.problem(reasonBadSecret, "Secret %s: %v", name, err)
		value = r.Active
		if value == nil {
			return nil, nil
		}
	}
	// Proxies cannot say when they trust a new authority, so they are given time.
	notice := min(c.overlap, mountTime)
	if bytes.Equal(decodeCertificate(r.Active).CA, want.CA) {
		notice = 0
	}
	r.advance(value, notice, c)
	if r.Next != nil {
		p.await(reasonRotating, "giving the nodes and proxies the new certificate's authority")
	}
	active := decodeCertificate(r.Active)
	active.CA = nil
	for _, value := range r.accepted() {
		if ca := bytes.TrimSpace(decodeCertificate(value).CA); !bytes.Contains(active.CA, ca) {
			active.CA = slices.Concat(active.CA, ca, []byte("\n"))
		}
	}
	return &active, nil
}

// decodeCertificate gives the zero value for no certificate.
func decodeCertificate(value []byte) (c node.Certificate) {
	_ = json.Unmarshal(value, &c)
	return c
}

func (p *pass) certificateSource(ctx context.Context) (name string, data map[string][]byte, err error) {
	if name := p.cluster.Spec.TLS.SecretName; name != "" {
		data, err := p.readSecret(ctx, name)
		return name, data, err
	}
	authority, err := pki.EnsureAuthority(ctx, p.client, kept(p.cluster, p.cluster.Name+authoritySuffix))
	if err != nil {
		return "", nil, err
	}
	secret, err := authority.EnsureCertificate(ctx, p.client, kept(p.cluster, p.cluster.Name+certificateSuffix), pki.Request{
		CommonName: p.cluster.NodesServiceName(),
		DNSNames:   []string{p.cluster.NodesHost()},
		Usages:     []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return "", nil, err
	}
	return secret.Name, secret.Data, nil
}

// checkCertificate refuses a certificate that would cut the nodes off from each other or from the proxies.
func checkCertificate(c node.Certificate, host string, now time.Time) error {
	roots, intermediates := x509.NewCertPool(), x509.NewCertPool()
	if !roots.AppendCertsFromPEM(c.CA) {
		return errors.New("it must exist, and hold a certificate in ca.crt")
	}
	pair, err := tls.X509KeyPair(c.Cert, c.Key)
	if err != nil {
		return err
	}
	intermediates.AppendCertsFromPEM(c.Cert)
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		if _, err := pair.Leaf.Verify(x509.VerifyOptions{
			DNSName: host, Roots: roots, Intermediates: intermediates, CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{usage},
		}); err != nil {
			return fmt.Errorf("tls.crt must serve %s as both server and client: %w", host, err)
		}
	}
	return nil
}
