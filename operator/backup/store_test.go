package backup_test

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing/iotest"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/agentapi"
	"github.com/bitspan/bitspan/operator/backup/store"
)

// firstManifest is in format 1, which every later release must read. Its files hold "one" and "two".
const firstManifest = `{"format": 1, "cluster": "shop/demo", "takenAt": "2027-01-01T03:00:00Z", "files": [
	{"name": "shard-0-a.rdb", "slots": "0-99,200", "size": "3", "keys": "1", "memory": "9", "server": "Redis 8.8.0",
	 "sha256": "7692c3ad3540bb803c020b3aee66cd8887123234ea0c6e7143c0add73ff431ed"},
	{"name": "shard-1-a.rdb", "slots": "100-199,201-16383", "size": "3",
	 "sha256": "3fc4ccfe745870e2c0d99f71f30ff0656c8dedd41cc1d7d3d376b0dbe685e2f3"}]}`

func (b bucket) firstBackup() *agentapi.Folder {
	folder := b.newFolder()
	b.put(folder, "shard-0-a.rdb", "one")
	b.put(folder, "shard-1-a.rdb", "two")
	b.put(folder, "manifest.json", firstManifest)
	return folder
}

func (b bucket) readAll(at *agentapi.Folder) error {
	folder := b.open(at)
	manifest, err := folder.ReadManifest(b.Context())
	for _, file := range manifest.GetFiles() {
		if err == nil {
			err = folder.Download(b.Context(), file, io.Discard)
		}
	}
	return err
}

func areRefusedIfDamaged(b bucket) {
	edit := func(from, to string) string { return strings.Replace(firstManifest, from, to, 1) }
	for _, c := range []struct{ name, content, want string }{
		{"manifest.json", firstManifest, ""},
		{"manifest.json", "\ufeff" + strings.ReplaceAll(edit(`"format"`, `"later": true, "format"`), "\n", "\r\n"), ""},
		{"shard-1-a.rdb", "twO", "shard-1-a.rdb has the SHA-256"},
		{"shard-1-a.rdb", "tw", "shard-1-a.rdb has 2 bytes"},
		{"manifest.json", edit("shard-1-a", "shard-1-b"), "shard-1-b.rdb is missing"},
		{"manifest.json", edit("shard-1-a", "../shard-1-a"), "no shard's file"},
		{"manifest.json", edit("201-16383", "201-16382"), "no file for slots 16383"},
		{"manifest.json", edit("201-16383", "200-16383"), "another file's"},
		{"manifest.json", edit(`"format": 1`, `"format": 2`), "has format 2"},
		{"manifest.json", firstManifest[:100], "manifest.json"},
	} {
		folder := b.firstBackup()
		b.put(folder, c.name, c.content)
		if err := b.readAll(folder); c.want == "" && err != nil || c.want != "" && (!errors.Is(err, store.ErrDamaged) || !strings.Contains(err.Error(), c.want)) {
			b.Errorf("got %v, want %q", err, c.want)
		}
	}

	parent, whole, unfinished := b.newFolder(), b.newFolder(), b.newFolder()
	whole.Url, unfinished.Url = parent.GetUrl()+"/whole", parent.GetUrl()+"/unfinished"
	b.put(whole, "manifest.json", firstManifest)
	b.put(unfinished, "shard-0-a.rdb", "one")
	if err := b.readAll(parent); !errors.Is(err, store.ErrNoBackup) || !strings.HasSuffix(err.Error(), "below it are "+whole.GetUrl()) {
		b.Errorf("the folder above gave %v", err)
	}

	cut := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if err := b.open(unfinished).Upload(b.Context(), &agentapi.File{Name: "shard-1-a.rdb"}, cut); err == nil || len(b.list(unfinished)) != 1 {
		b.Errorf("a snapshot that was cut short gave %v, and the files %q", err, b.list(unfinished))
	}
}

func areRemovedWithNothingElse(b bucket) {
	folder := b.firstBackup()
	others := []string{"below/manifest.json", "below/shard-0-a.rdb", "notes.txt"}
	for _, name := range others {
		b.put(folder, name, "keep")
	}
	for range 2 {
		b.check(b.open(folder).Remove(b.Context()))
	}
	if left := b.list(folder); !slices.Equal(left, others) {
		b.Errorf("%q are left", left)
	}
}

func passThroughBoundedMemory(b bucket) {
	const size, bound = 160 << 20, 48 << 20
	allocated := func() uint64 {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return stats.TotalAlloc
	}
	folder, file, before := b.open(b.newFolder()), &agentapi.File{Name: "shard-0-a.rdb", Memory: size}, allocated()
	b.check(folder.Upload(b.Context(), file, io.LimitReader(rand.NewChaCha8([32]byte{}), size)))
	b.check(folder.Download(b.Context(), file, io.Discard))
	if used := allocated() - before; used > bound || file.GetSize() != size {
		b.Errorf("%d MiB up and down allocated %d MiB", file.GetSize()>>20, used>>20)
	}
}

// Each variable by which the library finds an identity is set here, so it can reach only the mock.
func useOnlyGivenIdentity(b bucket) {
	for _, name := range []string{
		"AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN",
	} {
		b.Setenv(name, "")
	}
	folder := b.firstBackup()
	folder.AccessKeyId, folder.SecretAccessKey = "", ""
	// Open makes no request, so this check calls nobody even if it fails.
	if _, err := store.Open(folder); !errors.Is(err, store.ErrRefused) || !strings.Contains(err.Error(), "credentialsSecretRef") {
		b.Fatalf("with no identity, Open gave %v", err)
	}

	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "the pod's token" {
			http.Error(w, "no token", http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, `{"AccessKeyId": %q, "SecretAccessKey": %q, "Expiration": %q}`,
			harness.StoreAccessKey, harness.StoreSecretKey, time.Now().Add(time.Hour).Format(time.RFC3339))
	}))
	defer mock.Close()
	token := filepath.Join(b.TempDir(), "token")
	b.check(os.WriteFile(token, []byte("the pod's token"), 0o600))
	b.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", mock.URL)
	b.Setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token)
	b.check(b.readAll(folder))
}

func trustOwnAuthority(b bucket) {
	front := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: b.store.Addr}))
	defer front.Close()
	folder := b.firstBackup()
	folder.Endpoint = front.URL
	if err := b.readAll(folder); !errors.Is(err, store.ErrRefused) || !strings.Contains(err.Error(), "ca.crt") {
		b.Errorf("an unknown authority gave %v", err)
	}
	folder.Ca = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})
	b.check(b.readAll(folder))
	b.check(b.open(folder).Upload(b.Context(), &agentapi.File{Name: store.FileName(2, "a")}, strings.NewReader("three")))
}
