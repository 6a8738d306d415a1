package image

import (
	"bytes"
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth.dev/berth/internal/version"
)

const (
	maxBinarySize = 512 << 20
	buildHint     = "give a Linux build of berth with --binary; in berth's source, `make` writes them to bin/berth-linux-ARCH"
)

var platforms = map[elf.Machine]v1.Platform{
	elf.EM_X86_64:  {OS: "linux", Architecture: "amd64"},
	elf.EM_AARCH64: {OS: "linux", Architecture: "arm64"},
	elf.EM_ARM:     {OS: "linux", Architecture: "arm", Variant: "v7"},
}

// Binary is a program that can run alone in an image.
type Binary struct {
	Path     string
	Platform v1.Platform
	content  []byte
}

// ReadBinary reads a static Linux build of berth.
func ReadBinary(path string) (Binary, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Binary{}, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxBinarySize {
		return Binary{}, fmt.Errorf("%s is not a file of at most %d MiB: %s", path, maxBinarySize>>20, buildHint)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return Binary{}, err
	}
	platform, err := platformOf(path, content)
	if err != nil {
		return Binary{}, err
	}
	theirs, err := buildinfo.Read(bytes.NewReader(content))
	if err != nil || theirs.Main.Path != "berth.dev/berth" {
		return Binary{}, fmt.Errorf("%s is not berth: %s", path, buildHint)
	}
	// A release's tag says nothing of content, so another version must not get it.
	if ours := version.String(); releaseVersion.MatchString(ours) && releaseVersion.MatchString(theirs.Main.Version) && theirs.Main.Version != ours {
		return Binary{}, fmt.Errorf("%s is berth %s, and this is %s: use binaries of one release", path, theirs.Main.Version, ours)
	}
	return Binary{Path: path, Platform: platform, content: content}, nil
}

func platformOf(path string, content []byte) (v1.Platform, error) {
	file, err := elf.NewFile(bytes.NewReader(content))
	if err != nil || (file.OSABI != elf.ELFOSABI_NONE && file.OSABI != elf.ELFOSABI_LINUX) {
		return v1.Platform{}, fmt.Errorf("%s is not a Linux program: %s", path, buildHint)
	}
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			return v1.Platform{}, fmt.Errorf("%s needs a C library, and the image has none: build it with CGO_ENABLED=0", path)
		}
	}
	platform, known := platforms[file.Machine]
	if !known {
		return v1.Platform{}, fmt.Errorf("%s is built for %s; berth runs on amd64, arm64 and armv7", path, file.Machine)
	}
	return platform, nil
}
