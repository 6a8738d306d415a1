package install

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func FuzzStoredSettings(f *testing.F) {
	f.Add(must(everySetting.configMap()).Data[settingsKey])
	f.Add(`{"version":2}`)
	f.Add(`{"version":1,"apiServers":` + strings.Repeat("[", 20_000))
	f.Fuzz(func(t *testing.T, text string) {
		settings, err := parseSettings(text)
		if err != nil || settings.Validate() != nil {
			return
		}
		again, err := parseSettings(must(settings.configMap()).Data[settingsKey])
		if err != nil || !slices.Equal(again.flags(), settings.flags()) {
			t.Errorf("%q was read back as %q, %v", settings.flags(), again.flags(), err)
		}
	})
}

func FuzzPoolFlag(f *testing.F) {
	f.Add("192.0.2.1 - 192.0.2.9, 2001:db8::/120")
	f.Add("192.0.2.0/24,192.0.2.7")
	f.Fuzz(func(t *testing.T, value string) {
		ranges, err := ParsePool([]string{value})
		if again, refused := ParsePool(ranges); err == nil && !slices.Equal(again, ranges) {
			t.Errorf("%q gave %q, and that %q, %v", value, ranges, again, refused)
		}
	})
}

func TestMoreRangesThanAPoolHoldsAreRefused(t *testing.T) {
	var ranges []string
	for i := range maxPoolRanges + 1 {
		ranges = append(ranges, fmt.Sprintf("2001:db8::%x", i+1))
	}
	must(ParsePool(ranges[1:]))
	_, err := ParsePool(ranges)
	wantError(t, err, "at most 1024")
}
