// Command image packs built programs into a container image, with no Docker
// daemon. It compiles nothing: `make image` and `make push` do that first.
package main

import (
	"fmt"

	"github.com/alecthomas/kong"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

type commandLine struct {
	Save saveCommand `cmd:"" help:"Write an archive for docker load, kind load or ctr import."`
	Push pushCommand `cmd:"" help:"Push to a registry, with the login that Docker or Podman keeps."`
}

type source struct {
	Programs string `required:"" type:"existingdir" help:"The folder that has a linux-ARCH folder of programs for each architecture."`
	Version  string `default:"dev" help:"The version to label the image with."`
	Tag      string `arg:"" help:"The image's name."`
}

type saveCommand struct {
	Source source `embed:""`
	Arch   string `required:"" help:"The architecture."`
	Output string `required:"" help:"The archive to write."`
}

// Run writes the archive.
func (c *saveCommand) Run() error {
	tag, err := name.NewTag(c.Source.Tag)
	if err != nil {
		return err
	}
	image, err := c.Source.image(c.Arch)
	if err != nil {
		return err
	}
	return tarball.WriteToFile(c.Output, tag, image)
}

type pushCommand struct {
	Source source   `embed:""`
	Arch   []string `required:"" help:"An architecture; repeat it for several."`
}

// Run pushes one index that has an image for each architecture.
func (c *pushCommand) Run() error {
	tag, err := name.NewTag(c.Source.Tag, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("name the image in full, as REGISTRY/REPOSITORY:TAG: %w", err)
	}
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	for _, arch := range c.Arch {
		image, err := c.Source.image(arch)
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        image,
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
		})
	}
	return remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain))
}

func main() {
	ctx := kong.Parse(&commandLine{}, kong.Name("image"))
	ctx.FatalIfErrorf(ctx.Run())
}
