package agent

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// mirror is a reflector's store that keeps only what the agent needs of each object.
type mirror[Object metav1.Object, Kept any] struct {
	mu *sync.Mutex
	// reduce reports false for an object that is of no use.
	reduce func(Object) (Kept, bool)
	// changed is called, under mu, with the old and with the new value of whatever changed.
	changed func(Kept)

	items  map[string]Kept
	synced bool
}

func (m *mirror[Object, Kept]) Add(object any) error    { return m.Update(object) }
func (m *mirror[Object, Kept]) Update(object any) error { return m.put(object, true) }
func (m *mirror[Object, Kept]) Delete(object any) error { return m.put(object, false) }
func (m *mirror[Object, Kept]) Resync() error           { return nil }

func (m *mirror[Object, Kept]) put(item any, exists bool) error {
	object, ok := item.(Object)
	if !ok {
		return fmt.Errorf("unexpected %T", item)
	}
	kept, useful := m.reduce(object)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.set(objectKey(object), kept, exists && useful)
	return nil
}

func (m *mirror[Object, Kept]) set(key string, kept Kept, exists bool) {
	before, existed := m.items[key]
	if existed == exists && (!exists || reflect.DeepEqual(before, kept)) {
		return
	}
	if existed {
		delete(m.items, key)
		m.changed(before)
	}
	if exists {
		m.items[key] = kept
		m.changed(kept)
	}
}

func (m *mirror[Object, Kept]) Replace(list []any, _ string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	var none Kept
	if !m.synced {
		m.items, m.synced = map[string]Kept{}, true
		m.changed(none)
	}
	listed := make(map[string]bool, len(list))
	for _, item := range list {
		if object, ok := item.(Object); ok {
			kept, useful := m.reduce(object)
			m.set(objectKey(object), kept, useful)
			listed[objectKey(object)] = true
		}
	}
	for key := range m.items {
		if !listed[key] {
			m.set(key, none, false)
		}
	}
	return nil
}

// sorted returns the values in the order of their keys. The caller holds mu.
func (m *mirror[Object, Kept]) sorted() []Kept {
	values := make([]Kept, 0, len(m.items))
	for _, key := range slices.Sorted(maps.Keys(m.items)) {
		values = append(values, m.items[key])
	}
	return values
}

func objectKey(object metav1.Object) string {
	if object.GetNamespace() == "" {
		return object.GetName()
	}
	return object.GetNamespace() + "/" + object.GetName()
}

// signal wakes a goroutine, and folds wake-ups that come before it runs into one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
