// Package store keeps a backup's files in an S3-compatible object store. It knows nothing of Redis's
// protocol or of Kubernetes, and has no default endpoint.
package store

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/bitspan/bitspan/internal/agentapi"
)

const (
	// An upload holds partsInFlight parts in memory. A file has at most mostParts, so parts grow for huge ones.
	partSize      = 8 << 20
	partsInFlight = 4
	mostParts     = 10000

	dialTimeout = 5 * time.Second
	// stallTimeout ends a request over which no byte has passed. A stalled upload keeps a node's fork alive.
	stallTimeout = time.Minute
	tries        = 5
)

// The kinds of error that trying again does not cure.
var (
	// ErrRefused is a wrong address, credential or right.
	ErrRefused = errors.New("the store cannot be used")
	// ErrNoBackup is a folder without a manifest.
	ErrNoBackup = errors.New("there is no whole backup")
	// ErrDamaged is a file that is missing, or not as it was written.
	ErrDamaged = errors.New("the backup is damaged")
)

// Folder holds one backup.
type Folder struct {
	client         *minio.Client
	transport      *http.Transport
	bucket, prefix string
}

// Open makes no request yet. The caller closes the folder.
func Open(at *agentapi.Folder) (*Folder, error) {
	f, err := open(at)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return f, nil
}

func open(at *agentapi.Folder) (*Folder, error) {
	location, isS3 := strings.CutPrefix(at.GetUrl(), "s3://")
	bucket, prefix, _ := strings.Cut(location, "/")
	if !isS3 || bucket == "" {
		return nil, fmt.Errorf("the url %q is not s3://bucket/path", at.GetUrl())
	}
	endpoint, err := url.Parse(at.GetEndpoint())
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, errors.New("the endpoint is not https://host or http://host")
	}
	login, err := logIn(at)
	if err != nil {
		return nil, err
	}
	secure := endpoint.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	transport.DialContext = dial
	if secure && len(at.GetCa()) > 0 {
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(at.GetCa()) {
			return nil, errors.New("ca.crt holds no certificate")
		}
	}
	client, err := minio.New(endpoint.Host, &minio.Options{Creds: login, Secure: secure, Region: at.GetRegion(), Transport: transport, MaxRetries: tries})
	prefix = strings.Trim(path.Clean("/"+prefix), "/")
	if prefix != "" {
		prefix += "/"
	}
	return &Folder{client: client, transport: transport, bucket: bucket, prefix: prefix}, err
}

// logIn takes the pod's identity only where Kubernetes has given it one. The library would otherwise ask the
// host's metadata service, and so act with the rights of the whole machine.
func logIn(at *agentapi.Folder) (*credentials.Credentials, error) {
	switch {
	case at.GetAccessKeyId() != "":
		return credentials.NewStaticV4(at.GetAccessKeyId(), at.GetSecretAccessKey(), at.GetSessionToken()), nil
	case os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "" || os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "":
		return credentials.NewIAM(""), nil
	}
	return nil, errors.New("there is no credentialsSecretRef, and the pod has no identity of its own; give one, or a spec.pod.serviceAccountName that has a role")
}

// Close ends the folder's connections.
func (f *Folder) Close() { f.transport.CloseIdleConnections() }

func (f *Folder) url(name string) string {
	return strings.TrimSuffix("s3://"+f.bucket+"/"+f.prefix+name, "/")
}

// explain names the file, and tells the kinds of error apart.
func (f *Folder) explain(name string, err error) error {
	reply, _ := errors.AsType[minio.ErrorResponse](err)
	_, untrusted := errors.AsType[x509.UnknownAuthorityError](err)
	switch status := reply.StatusCode; {
	case err == nil:
		return nil
	case reply.Code == minio.NoSuchKey:
		return fmt.Errorf("%w: %s is missing", ErrDamaged, f.url(name))
	case untrusted:
		return fmt.Errorf("%w: %w; put its authority in the key ca.crt of the credentials' Secret", ErrRefused, err)
	case status == http.StatusUnauthorized || status == http.StatusForbidden || reply.Code == minio.NoSuchBucket:
		return fmt.Errorf("%w: %s: %s: %w", ErrRefused, f.url(name), reply.Code, err)
	}
	return fmt.Errorf("%s: %w", f.url(name), err)
}

// Upload stores all that source gives, or nothing, and fills in the file's size and checksum. The file's
// memory must be set, as a guess at its size.
func (f *Folder) Upload(ctx context.Context, file *agentapi.File, source io.Reader) error {
	sum := sha256.New()
	stored, err := f.client.PutObject(ctx, f.bucket, f.prefix+file.GetName(), io.TeeReader(wholeOrError{source}, sum), -1, minio.PutObjectOptions{
		PartSize: uint64(max(partSize, 2*file.GetMemory()/mostParts)), NumThreads: partsInFlight, ConcurrentStreamParts: true,
		// Every store checks MD5, and only some the newer checksums.
		SendContentMd5: true, DisableContentSha256: true,
	})
	file.Size, file.Sha256 = stored.Size, fmt.Sprintf("%x", sum.Sum(nil))
	return f.explain(file.GetName(), err)
}

// wholeOrError hides io.ErrUnexpectedEOF, which the library takes for the end of the last part.
type wholeOrError struct{ io.Reader }

func (r wholeOrError) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the snapshot was cut short")
	}
	return n, err
}

// Download copies a file, and then fails if that was not what the manifest describes.
func (f *Folder) Download(ctx context.Context, file *agentapi.File, to io.Writer) error {
	object, err := f.client.GetObject(ctx, f.bucket, f.prefix+file.GetName(), minio.GetObjectOptions{})
	if err != nil {
		return f.explain(file.GetName(), err)
	}
	defer func() { _ = object.Close() }()
	sum := sha256.New()
	if _, err := io.CopyBuffer(io.MultiWriter(to, sum), io.LimitReader(object, file.GetSize()+1), make([]byte, 1<<20)); err != nil {
		return f.explain(file.GetName(), err)
	}
	if got := fmt.Sprintf("%x", sum.Sum(nil)); got != file.GetSha256() {
		return fmt.Errorf("%w: %s has the SHA-256 %.12s, and the manifest says %.12s", ErrDamaged, f.url(file.GetName()), got, file.GetSha256())
	}
	return nil
}

// Remove deletes the backup, with its unfinished uploads, and nothing else. The manifest goes first, so that
// what is left after a failure does not pass for whole.
func (f *Folder) Remove(ctx context.Context) error {
	if err := f.client.RemoveObject(ctx, f.bucket, f.prefix+manifestName, minio.RemoveObjectOptions{}); err != nil {
		return f.explain(manifestName, err)
	}
	var errs []error
	isOurs := func(key string) bool { return fileName.MatchString(strings.TrimPrefix(key, f.prefix)) }
	for object := range f.client.ListObjectsIter(ctx, f.bucket, minio.ListObjectsOptions{Prefix: f.prefix}) {
		errs = append(errs, object.Err)
		if isOurs(object.Key) {
			errs = append(errs, f.client.RemoveObject(ctx, f.bucket, object.Key, minio.RemoveObjectOptions{}))
		}
	}
	for upload := range f.client.ListIncompleteUploads(ctx, f.bucket, f.prefix, true) {
		errs = append(errs, upload.Err)
		if isOurs(upload.Key) {
			errs = append(errs, minio.Core{Client: f.client}.AbortMultipartUpload(ctx, f.bucket, upload.Key, upload.UploadID))
		}
	}
	return f.explain("", errors.Join(errs...))
}

func dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return busyConn{conn}, nil
}

// busyConn fails once nothing has passed either way for stallTimeout.
type busyConn struct{ net.Conn }

func (c busyConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout)) // it fails only when closed, and so does Read
	return c.Conn.Read(p)
}

func (c busyConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout))
	return c.Conn.Write(p)
}
