// Package version names this build.
package version

import "runtime/debug"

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
