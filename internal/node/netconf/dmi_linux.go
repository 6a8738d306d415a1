package netconf

import (
	"os"
	"strings"
)

// maxDMI is as much of a firmware's text as is kept.
const maxDMI = 64

// DMI is the machine's maker and model. Either is empty where the firmware does not say.
func DMI() (vendor, product string) {
	read := func(name string) string {
		text, _ := os.ReadFile("/sys/class/dmi/id/" + name)
		return strings.TrimSpace(strings.ToValidUTF8(string(text[:min(len(text), maxDMI)]), ""))
	}
	return read("sys_vendor"), read("product_name")
}
