package linode

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"berth.dev/berth/internal/model"
	"berth.dev/berth/internal/provider"
)

const (
	annotationPrefix = "service.beta.kubernetes.io/linode-loadbalancer-"
	// annotationPrivateIP, on a Node, gives its address as a backend.
	annotationPrivateIP = "node.k8s.linode.com/private-ip"
)

// annotations reads the official controller's annotations, by their suffixes. It
// gathers every mistake, and knows afterwards which annotations nothing asked for.
type annotations struct {
	given    map[string]string
	read     map[string]bool
	mistakes []string
}

func readAnnotations(all map[string]string) *annotations {
	a := &annotations{given: map[string]string{}, read: map[string]bool{}}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if suffix, ok := strings.CutPrefix(strings.ToLower(key), annotationPrefix); ok {
			a.given[suffix] = strings.Trim(all[key], " \t\r\n\ufeff")
		}
	}
	return a
}

func (a *annotations) mistake(suffix, format string, args ...any) {
	if text := annotationPrefix + suffix + ": " + fmt.Sprintf(format, args...) + "."; !slices.Contains(a.mistakes, text) {
		a.mistakes = append(a.mistakes, text)
	}
}

func (a *annotations) text(suffix string) string {
	a.read[suffix] = true
	return a.given[suffix]
}

func (a *annotations) flag(suffix string, otherwise bool) bool {
	text := a.text(suffix)
	if text == "" {
		return otherwise
	}
	value, err := strconv.ParseBool(strings.ToLower(text))
	if err != nil {
		a.mistake(suffix, "write true or false, not %q", text)
	}
	return value
}

func (a *annotations) number(suffix string, otherwise, least, most int) int {
	return a.asNumber(suffix, a.text(suffix), otherwise, least, most)
}

func (a *annotations) asNumber(suffix, text string, otherwise, least, most int) int {
	if text == "" {
		return otherwise
	}
	value, err := strconv.Atoi(text)
	if err != nil || value < least || value > most {
		a.mistake(suffix, "write a number from %d to %d, not %q", least, most, text)
		return otherwise
	}
	return value
}

// asChoice takes the first choice for an empty text.
func (a *annotations) asChoice(suffix, text string, choices ...string) string {
	if text = strings.ToLower(strings.TrimSpace(text)); slices.Contains(choices, text) {
		return text
	}
	if text != "" {
		a.mistake(suffix, "write one of %s here, not %q", strings.Join(choices, ", "), text)
	}
	return choices[0]
}

func (a *annotations) err() error {
	if len(a.mistakes) == 0 {
		return nil
	}
	return provider.Refuse(model.ReasonInvalidRequest, "%s", strings.Join(a.mistakes, " "))
}

func (a *annotations) unread() (notes []provider.Note) {
	for _, suffix := range slices.Sorted(maps.Keys(a.given)) {
		if !a.read[suffix] {
			notes = append(notes, provider.Note{Reason: model.ReasonUnknownAnnotation,
				Message: fmt.Sprintf("The annotation %s%s does nothing: berth does not support it, or it does not fit the Service's ports. Correct it or remove it.", annotationPrefix, suffix)})
		}
	}
	return notes
}
