package image

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"regexp"
)

// libraryDir is where the image has the libraries of a binary that needs any.
const libraryDir = "/lib"

// library is a file that a binary needs, by its path in the image.
type library struct {
	path    string
	content []byte
}

// listedLibrary matches a line of what the loaders of glibc and musl print for --list.
var listedLibrary = regexp.MustCompile(`(?m)^\s*([^\s/]+) => (/.+) \(0x[0-9a-f]+\)$`)

// librariesOf reads a program's loader, and what that would load for it on this machine.
// It runs the loader, so the program must be a trusted one.
func librariesOf(program, loader string) ([]library, error) {
	list := exec.Command(loader, "--list", program)
	list.Env = []string{} // with nothing preloaded
	listing, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("ask %s: %w", loader, err)
	}
	content, err := os.ReadFile(loader)
	if err != nil {
		return nil, err
	}
	libraries := []library{{loader, content}}
	for _, match := range listedLibrary.FindAllStringSubmatch(string(listing), -1) {
		if content, err = os.ReadFile(match[2]); err != nil {
			return nil, err
		}
		libraries = append(libraries, library{path.Join(libraryDir, match[1]), content})
	}
	return libraries, nil
}
