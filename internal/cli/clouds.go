package cli

import (
	"berth.dev/berth/internal/provider"
	"berth.dev/berth/internal/provider/linode"
)

// clouds is the one place that names a cloud's package.
func clouds() provider.Clouds {
	return provider.Clouds{
		linode.Cloud(),
	}
}
