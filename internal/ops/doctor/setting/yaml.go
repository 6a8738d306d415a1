package setting

import (
	"errors"
	"iter"
	"regexp"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// resolve steps through a document or an alias.
func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.DocumentNode && len(node.Content) > 0 {
		node = node.Content[0]
	}
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// entries gives a map's keys and values in order, and nothing for any other node.
func entries(node *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	node = resolve(node)
	return func(yield func(key, value *yaml.Node) bool) {
		for i := 0; node.Kind == yaml.MappingNode && i+1 < len(node.Content); i += 2 {
			if !yield(node.Content[i], resolve(node.Content[i+1])) {
				return
			}
		}
	}
}

// items gives a list's items, and nothing for any other node.
func items(node *yaml.Node) []*yaml.Node {
	if node.Kind != yaml.SequenceNode {
		return nil
	}
	return node.Content
}

// child follows keys down, and gives an empty node where one is missing.
func child(node *yaml.Node, keys ...string) *yaml.Node {
	for _, name := range keys {
		next := &yaml.Node{}
		for key, value := range entries(node) {
			if key.Value == name {
				next = value
			}
		}
		node = next
	}
	return node
}

// valueCost is what a value counts for beside its text, which keeps a document to 65,536 values.
const valueCost = 16

var errTooLarge = errors.New("with its aliases written out, it is larger than 1 MiB")

// parseYAML refuses a document that its aliases make large, or endless.
func parseYAML(text string) (*yaml.Node, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return nil, err
	}
	if roomAfter(&document, MaxFileSize) < 0 {
		return nil, errTooLarge
	}
	return &document, nil
}

// roomAfter takes a node's size from room, and stops once there is none.
func roomAfter(node *yaml.Node, room int) int {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	room -= valueCost + len(node.Value)
	for _, inner := range node.Content {
		if room < 0 {
			break
		}
		room = roomAfter(inner, room)
	}
	return room
}

var errorLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)

// readYAML parses a file whose top is a map. One that is missing or broken is empty.
func (r *reader) readYAML(path string) (*yaml.Node, file) {
	f := r.read(path)
	document, err := parseYAML(f.text)
	if errors.Is(err, errTooLarge) {
		r.note(path, err)
		return &yaml.Node{}, f
	} else if err != nil {
		broken := FileError{Path: path, Why: err.Error()}
		if match := errorLine.FindStringSubmatch(broken.Why); match != nil {
			broken.Line, _ = strconv.Atoi(match[1]) // Some errors have no line.
			broken.Why = match[2]
		}
		r.Broken = append(r.Broken, broken)
		return &yaml.Node{}, f
	}
	if top := resolve(document); top.Kind == yaml.SequenceNode || (top.Kind == yaml.ScalarNode && top.Tag != "!!null") {
		r.Broken = append(r.Broken, FileError{Path: path, Line: top.Line, Why: "it is not a map of keys to values"})
	}
	return document, f
}
