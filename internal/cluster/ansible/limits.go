package ansible

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Limits on what a file or an inventory may hold. docs/cluster.md states them.
const (
	maxFileSize = 4 << 20
	maxFiles    = 10000  // below one directory
	maxValues   = 500000 // in one YAML file with its aliases expanded, and in all host lines with their ranges
	maxDepth    = 100
	// valueSize is how many bytes of a long text count as one more value.
	valueSize = 64
	// maxEntries bounds what Decode is given, since the library compares each key with every other.
	maxEntries = 5000

	maxHosts     = 10000
	maxPattern   = 512  // bytes in a host's name, with its ranges
	maxGroups    = 2000 // and as many entries under children
	maxInherited = 2000000
)

// Limits on evaluating one variable.
const (
	maxSteps = 1000000
	maxText  = 1 << 20
	// stepSize is how many bytes of text take one step to handle.
	stepSize = 8
	// vaultSteps stands for deriving a key.
	vaultSteps = 5000
)

// excess is the error of a variable that passes a limit.
type excess string

func (e excess) Error() string { return string(e) + ": simplify it, or pass its value with -e" }

var (
	errTooLong   = excess("its text passes the limit of 1 MiB")
	errTooSlow   = excess(fmt.Sprintf("it passes the limit of %d steps", maxSteps))
	errTooNested = excess(fmt.Sprintf("it passes the limit of %d levels", maxDepth))
)

// expansion counts the values of one YAML file as if its aliases were written out.
type expansion struct {
	file   string
	values int
}

// add blames the outermost alias, which is where the user can see the cause.
func (e *expansion) add(node, alias *yaml.Node, depth int) error {
	if node.Kind == yaml.AliasNode {
		if alias == nil {
			alias = node
		}
		node = node.Alias
	}
	if e.values += 1 + len(node.Value)/valueSize; e.values > maxValues || depth > maxDepth {
		limit, fix := fmt.Sprintf("%d values", maxValues), "split the file"
		if depth > maxDepth {
			limit, fix = fmt.Sprintf("%d levels", maxDepth), "nest it less deeply"
		}
		if alias != nil {
			node, fix = alias, fmt.Sprintf("see that the alias *%s does not repeat itself or others", alias.Value)
		}
		return Place{e.file, node.Line}.errorf("this passes the limit of %s: %s", limit, fix)
	}
	for _, child := range node.Content {
		if err := e.add(child, alias, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// CheckStream holds a file of many documents to the limits, ahead of another reader. It leaves bad syntax to that one.
func CheckStream(path, text string) error {
	counted := expansion{file: path}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); err != nil {
			return tooDeep(Place{File: path}, err)
		}
		if err := counted.add(document.Content[0], nil, 0); err != nil {
			return err
		}
	}
}

// tooDeep is nil unless err is of the parser's own limit on nesting.
func tooDeep(at Place, err error) error {
	if !strings.Contains(err.Error(), "exceeded max depth") {
		return nil
	}
	return at.errorf("this passes the limit of %d levels: nest it less deeply", maxDepth)
}

// Decode fills in a value from what ParseYAML gave. It refuses a key that is written twice.
func Decode(path string, root *yaml.Node, into any) error {
	if err := checkEntries(path, root); err != nil {
		return err
	}
	if err := root.Decode(into); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func checkEntries(path string, node *yaml.Node) error {
	isMap, entries := node.Kind == yaml.MappingNode, len(node.Content)
	if isMap {
		entries /= 2
	}
	if entries > maxEntries {
		return Place{path, node.Line}.errorf("this passes the limit of %d entries: take some out", maxEntries)
	}
	lines := map[string]int{}
	for i, child := range node.Content {
		if isMap && i%2 == 0 {
			if line, found := lines[child.Value]; found {
				return Place{path, child.Line}.errorf("the key %.60q is also on line %d: keep one of them", child.Value, line)
			}
			lines[child.Value] = child.Line
		}
		if err := checkEntries(path, child); err != nil {
			return err
		}
	}
	return nil
}

// checkInherited bounds the memory of Scopes, in which each host has its own copy of its groups' variables.
func (inv *Inventory) checkInherited(path string) error {
	total := len(inv.extra) * len(inv.order)
	for _, name := range inv.Groups() {
		if own := len(inv.groups[name].inline) + len(inv.groups[name].files); own > 0 {
			total += own * len(inv.Hosts(name))
		}
		if total > maxInherited {
			return fmt.Errorf("%s: with those of the group %s, the hosts pass the limit of %d variables in all: give an inventory of this cluster alone", path, name, maxInherited)
		}
	}
	return nil
}

func (s *Scope) spend(steps int) error {
	if s.shared.steps += steps; s.shared.steps > maxSteps {
		return errTooSlow
	}
	return nil
}

// weigh pays for going through values. A list that holds another twice is cheap to make, and dear to print or compare.
func (s *Scope) weigh(values ...any) error {
	if s == nil { // Python's literals have no scope, and are no larger than they are written
		return nil
	}
	_, err := s.walk(values, func(leaf any) (any, error) { return leaf, nil })
	return err
}
