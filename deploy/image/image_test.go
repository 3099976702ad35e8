package main

import (
	"archive/tar"
	"errors"
	"io"
	"log"
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

var arches = []string{"amd64", "arm64"}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func built(t *testing.T, tag string) source {
	dir := t.TempDir()
	for _, arch := range arches {
		check(t, os.Mkdir(filepath.Join(dir, "linux-"+arch), 0o700))
		for _, program := range programs {
			check(t, os.WriteFile(filepath.Join(dir, "linux-"+arch, program), []byte(program+" for "+arch), 0o600))
		}
	}
	return source{Programs: dir, Version: "1.2.3", Tag: tag}
}

func expectPrograms(t *testing.T, image v1.Image, arch string) {
	t.Helper()
	config, err := image.ConfigFile()
	check(t, err)
	if config.Architecture != arch || config.Config.User != "65532:65532" {
		t.Errorf("architecture %q, user %q", config.Architecture, config.Config.User)
	}
	files := map[string]string{}
	for r := tar.NewReader(mutate.Extract(image)); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		check(t, err)
		content, err := io.ReadAll(r)
		check(t, err)
		files[header.Name] = header.FileInfo().Mode().String() + " " + string(content)
	}
	want := map[string]string{
		"bitspan":          "-r-xr-xr-x bitspan for " + arch,
		"bitspan-operator": "-r-xr-xr-x bitspan-operator for " + arch,
	}
	if !maps.Equal(files, want) {
		t.Errorf("files %q, want %q", files, want)
	}
}

func TestArchiveHoldsBothProgramsUnderItsTag(t *testing.T) {
	save := saveCommand{Source: built(t, "bitspan:dev"), Arch: "arm64", Output: filepath.Join(t.TempDir(), "image.tar")}
	check(t, save.Run())
	tag, err := name.NewTag("bitspan:dev")
	check(t, err)
	image, err := tarball.ImageFromPath(save.Output, &tag)
	check(t, err)
	expectPrograms(t, image, "arm64")
}

func TestPushServesEachArchitecture(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	push := pushCommand{Source: built(t, server.Listener.Addr().String()+"/team/bitspan:1.2.3"), Arch: arches}
	check(t, push.Run())
	tag, err := name.NewTag(push.Source.Tag)
	check(t, err)
	for _, arch := range arches {
		image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		check(t, err)
		expectPrograms(t, image, arch)
	}
}

func TestPushNeedsARegistry(t *testing.T) {
	// With no programs, nothing could be sent even if the name were accepted.
	push := pushCommand{Source: source{Programs: t.TempDir(), Tag: "bitspan:dev"}, Arch: arches}
	if err := push.Run(); err == nil || !strings.Contains(err.Error(), "REGISTRY/REPOSITORY:TAG") {
		t.Errorf("got %v", err)
	}
}
