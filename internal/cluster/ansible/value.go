package ansible

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// undefined stands for a name with no value. It passes through indexing, and is an error once it is used.
type undefined string

func (u undefined) Error() string { return string(u) + " is not defined" }

// unknown stands for a fact that has not been gathered.
type unknown string

const placeholderMark = "<fact:"

// IsPlaceholder reports whether text depends on a fact that has not been gathered.
func IsPlaceholder(text string) bool { return strings.Contains(text, placeholderMark) }

// Text writes a value as Jinja does, but nil as nothing.
func Text(value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case string:
		return value
	case unknown:
		return placeholderMark + strings.TrimPrefix(string(value), "facts.") + ">"
	case bool:
		if value {
			return "True"
		}
		return "False"
	case float64:
		text := strconv.FormatFloat(value, 'f', -1, 64)
		if !strings.Contains(text, ".") {
			text += ".0"
		}
		return text
	case []any:
		var items []string
		for _, item := range value {
			items = append(items, quoted(item))
		}
		return "[" + strings.Join(items, ", ") + "]"
	case map[string]any:
		var entries []string
		for _, key := range slices.Sorted(maps.Keys(value)) {
			entries = append(entries, quoted(key)+": "+quoted(value[key]))
		}
		return "{" + strings.Join(entries, ", ") + "}"
	}
	return fmt.Sprint(value)
}

var escape = strings.NewReplacer(`\`, `\\`, `'`, `\'`)

func quoted(value any) string {
	if text, ok := value.(string); ok {
		return "'" + escape.Replace(text) + "'"
	} else if value == nil {
		return "None"
	}
	return Text(value)
}

// Bool reads a value as Ansible's filter bool does.
func Bool(value any) bool {
	return slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(strings.TrimSpace(Text(value))))
}

func listOf(texts []string) []any {
	items := make([]any, len(texts))
	for i, text := range texts {
		items[i] = text
	}
	return items
}

func truthy(value any) bool {
	switch value := value.(type) {
	case []any:
		return len(value) > 0
	case map[string]any:
		return len(value) > 0
	}
	return value != nil && !reflect.ValueOf(value).IsZero()
}

func items(value any) ([]any, error) {
	switch value := value.(type) {
	case []any:
		return value, nil
	case map[string]any:
		return listOf(slices.Sorted(maps.Keys(value))), nil
	case string:
		return listOf(strings.Split(value, "")), nil
	case unknown:
		return []any{value}, nil
	}
	return nil, errors.New("expected a list")
}

func index(container, key any) (any, error) {
	name := Text(key)
	switch container := container.(type) {
	case undefined:
		return container, nil
	case unknown:
		return unknown(string(container) + "." + name), nil
	case *Scope:
		return container.lookup(name)
	case hostVariables:
		if container.inv.hosts[name] != nil {
			return container.scope(name), nil
		}
	case map[string]any:
		if value, found := container[name]; found {
			return value, nil
		}
	case []any, string:
		list, _ := items(container)
		if i, ok := key.(int); ok && i >= -len(list) && i < len(list) {
			return list[(i+len(list))%len(list)], nil
		}
	}
	return undefined("the item " + quoted(key)), nil
}

func number(value any) (float64, bool) {
	if n, ok := value.(int); ok {
		return float64(n), true
	}
	f, ok := value.(float64)
	return f, ok
}

func contains(container, item any) (bool, error) {
	if text, ok := container.(string); ok {
		return strings.Contains(text, Text(item)), nil
	}
	list, err := items(container)
	return slices.ContainsFunc(list, func(other any) bool { return reflect.DeepEqual(other, item) }), err
}

func operate(op string, a, b any) (any, error) {
	x, xIsNumber := number(a)
	y, yIsNumber := number(b)
	switch {
	case op == "in":
		return contains(b, a)
	case op == "~":
		return bounded(Text(a) + Text(b))
	case xIsNumber && yIsNumber:
		return arithmetic(op, x, y, reflect.TypeOf(a).Kind() == reflect.Int && reflect.TypeOf(b).Kind() == reflect.Int)
	case op == "==" || op == "!=":
		return reflect.DeepEqual(a, b) == (op == "=="), nil
	case op == "+" && isText(a) && isText(b):
		return bounded(Text(a) + Text(b))
	}
	for _, side := range []any{a, b} {
		if u, ok := side.(unknown); ok {
			return u, nil
		}
	}
	first, firstIsList := a.([]any)
	second, secondIsList := b.([]any)
	if op == "+" && firstIsList && secondIsList {
		return slices.Concat(first, second), nil
	}
	return nil, fmt.Errorf("%s cannot combine these values", op)
}

func isText(value any) bool {
	return value != nil && reflect.TypeOf(value).Kind() == reflect.String
}

func bounded(text string) (any, error) {
	if len(text) > maxText {
		return nil, errTooLong
	}
	return text, nil
}

func arithmetic(op string, x, y float64, whole bool) (any, error) {
	comparisons := map[string]bool{"==": x == y, "!=": x != y, "<": x < y, "<=": x <= y, ">": x > y, ">=": x >= y}
	if result, found := comparisons[op]; found {
		return result, nil
	}
	result, found := map[string]float64{"+": x + y, "-": x - y, "*": x * y}[op]
	switch {
	case !found:
		return nil, fmt.Errorf("berth does not evaluate the operator %s", op)
	case whole:
		return int(result), nil
	}
	return result, nil
}
