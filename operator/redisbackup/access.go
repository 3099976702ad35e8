package redisbackup

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bitspan/bitspan/internal/agentapi"
	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/backup"
	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/pki"
)

// What the names of the Secrets for the agents' API add to their cluster's.
const (
	authoritySuffix = "-agent-ca"
	serverSuffix    = "-agent"
	clientSuffix    = "-agent-client"
)

// agentName is in the agents' certificate. Pods are called by IP, and each cluster has an authority of its own.
const agentName = "bitspan-agent"

// Keys of the Secret that a location names.
const (
	accessKeyID     = "AWS_ACCESS_KEY_ID"
	secretAccessKey = "AWS_SECRET_ACCESS_KEY"
	sessionToken    = "AWS_SESSION_TOKEN"
)

// ErrBadCredentials is a Secret that is missing, or lacks a key.
var ErrBadCredentials = errors.New("credentialsSecretRef")

// EnsureCertificates keeps the certificates of a cluster's agents and of their caller, and returns the agents'.
// describe gives a Secret's metadata by its suffix.
func EnsureCertificates(ctx context.Context, c client.Client, describe func(suffix string) metav1.ObjectMeta) (*node.Certificate, error) {
	secret, _, err := pki.EnsureMutual(ctx, c, describe(authoritySuffix), describe(serverSuffix), describe(clientSuffix), agentName)
	if err != nil {
		return nil, err
	}
	return &node.Certificate{CA: secret.Data[pki.CAKey], Cert: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]}, nil
}

// Reach returns the way to a cluster's agents, and what they need to reach a location.
func Reach(ctx context.Context, c client.Reader, cluster *v1alpha1.RedisCluster, at v1alpha1.BackupLocation) (backup.Agents, *agentapi.Folder, error) {
	var own corev1.Secret
	if err := c.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: cluster.Name + clientSuffix}, &own); err != nil {
		return backup.Agents{}, nil, err
	}
	config, err := pki.ClientConfig(&own, agentName)
	if err != nil {
		return backup.Agents{}, nil, err
	}
	agents := backup.Agents{TLS: config, Addr: func(ip string) string { return net.JoinHostPort(ip, strconv.Itoa(v1alpha1.NodeTransferPort)) }}
	folder := &agentapi.Folder{Url: at.URL, Endpoint: at.Endpoint, Region: at.Region}
	if at.CredentialsSecretRef == nil {
		return agents, folder, nil
	}
	var secret corev1.Secret
	name := at.CredentialsSecretRef.Name
	if err := c.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: name}, &secret); apierrors.IsNotFound(err) {
		return agents, nil, fmt.Errorf("%w: there is no Secret %s in this namespace", ErrBadCredentials, name)
	} else if err != nil {
		return agents, nil, err
	}
	return agents, folder, addCredentials(folder, &secret)
}

// addCredentials leaves out what an editor adds to a file: a byte order mark, and line ends.
func addCredentials(folder *agentapi.Folder, secret *corev1.Secret) error {
	text := func(key string) string {
		return strings.TrimSpace(strings.TrimPrefix(string(secret.Data[key]), "\ufeff"))
	}
	folder.AccessKeyId, folder.SecretAccessKey, folder.SessionToken = text(accessKeyID), text(secretAccessKey), text(sessionToken)
	folder.Ca = []byte(text(pki.CAKey))
	if folder.GetAccessKeyId() == "" || folder.GetSecretAccessKey() == "" {
		return fmt.Errorf("%w: Secret %s needs the keys %s and %s", ErrBadCredentials, secret.Name, accessKeyID, secretAccessKey)
	}
	return nil
}

// location is where a backup of the cluster goes. It is the same for each attempt, and no other backup's.
func location(cluster *v1alpha1.RedisCluster, b *v1alpha1.RedisBackup) v1alpha1.BackupLocation {
	at := cluster.Spec.Backup.Destination
	at.URL = fmt.Sprintf("%s/%s/%s/%s-%.8s", strings.TrimRight(at.URL, "/"), cluster.Namespace, cluster.Name,
		b.CreationTimestamp.UTC().Format("20060102T150405Z"), b.UID)
	return at
}
