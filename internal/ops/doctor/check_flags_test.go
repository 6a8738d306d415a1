package doctor

import (
	"slices"
	"testing"
	"testing/fstest"

	"berth.dev/berth/internal/ops/doctor/setting"
)

func TestOnlyAK3sAgentExitsOnAServersKey(t *testing.T) {
	const config = "selinux: true\ndisable: [traefik]\n"
	for _, test := range []struct {
		program, role string
		want          bool
	}{
		{"k3s", "agent", true},
		{"k3s", "server", false},
		{"rke2", "agent", false},
	} {
		unit := "[Service]\nExecStart=/usr/local/bin/" + test.program + " \\\n    " + test.role + " \\\n\n"
		host, err := setting.ReadHost(fstest.MapFS{
			"etc/systemd/system/" + test.program + "-agent.service": {Data: []byte(unit)},
			"etc/rancher/" + test.program + "/config.yaml":          {Data: []byte(config)},
		})
		if err != nil {
			t.Fatal(err)
		}
		ids := mapped(Diagnose(&Facts{Host: host}).Findings, func(f Finding) string { return f.ID })
		if got := slices.Contains(ids, "server-flag-on-agent"); got != test.want {
			t.Errorf("%s %s: doctor finds %v", test.program, test.role, ids)
		}
	}
}
