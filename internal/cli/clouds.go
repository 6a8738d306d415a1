package cli

import (
	"berth.dev/berth/internal/cloud"
	"berth.dev/berth/internal/cloud/aws"
	"berth.dev/berth/internal/cloud/linode"
	"berth.dev/berth/internal/cloud/openstack"
)

// clouds is the one place that names a cloud's package.
func clouds() cloud.Clouds {
	return cloud.Clouds{
		aws.Cloud(),
		linode.Cloud(),
		openstack.Cloud(),
	}
}
