// Package version names this build.
package version

import (
	"regexp"
	"runtime/debug"
)

// release is set by the linker.
var release string

// String is the release, such as v0.1.0, or "dev" for a build with none.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}

var releaseForm = regexp.MustCompile(`^v\d+\.\d+\.\d+(-(alpha|beta|rc)\.?\d+)?$`)

// IsRelease tells a release, such as v1.2.3 or v1.2.3-rc.1, from a build between two.
func IsRelease(version string) bool { return releaseForm.MatchString(version) }
