package agent

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"berth.dev/berth/internal/kube"
)

// mirror is a cache of one API resource. Unlike an informer it keeps only a converted value for each object, which
// saves memory, and it reports a change only if that value changes.
type mirror[Object metav1.Object, Value any] struct {
	// mu guards items and synced. All mirrors of an agent share it.
	mu *sync.Mutex
	// convert reports false for an object that the agent has no use for.
	convert func(Object) (Value, bool)
	// onChange is called with mu held, once with the old value and once with the new value of whatever changed.
	// It is also called with the zero Value when the first list is complete.
	onChange func(Value)

	// items is keyed by the objects' names, or by namespace/name.
	items  map[string]Value
	synced bool
}

func newMirror[Object metav1.Object, Value any](
	mu *sync.Mutex, convert func(Object) (Value, bool), onChange func(Value),
) *mirror[Object, Value] {
	return &mirror[Object, Value]{mu: mu, convert: convert, onChange: onChange, items: map[string]Value{}}
}

type mirrorItem[Value any] struct {
	key   string
	value Value
}

// newStore returns a store through which a reflector fills the mirror.
func (m *mirror[Object, Value]) newStore() cache.ReflectorStore {
	toItem := func(object Object) *mirrorItem[Value] {
		value, useful := m.convert(object)
		if !useful {
			return nil
		}
		return &mirrorItem[Value]{key: cache.MetaObjectToName(object).String(), value: value}
	}
	keyOf := func(item *mirrorItem[Value]) string { return item.key }
	return kube.NewStore(toItem, keyOf, m.set, sync.OnceFunc(m.markSynced))
}

// set stores an item, or deletes it if item is nil.
func (m *mirror[Object, Value]) set(key string, item *mirrorItem[Value]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if previous, existed := m.items[key]; existed {
		if item != nil && reflect.DeepEqual(previous, item.value) {
			return
		}
		delete(m.items, key)
		m.onChange(previous)
	}
	if item != nil {
		m.items[key] = item.value
		m.onChange(item.value)
	}
}

func (m *mirror[Object, Value]) markSynced() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.synced = true
	var zero Value
	m.onChange(zero)
}

// sorted returns the values in the order of their keys. The caller must hold mu.
func (m *mirror[Object, Value]) sorted() []Value {
	values := make([]Value, 0, len(m.items))
	for _, key := range slices.Sorted(maps.Keys(m.items)) {
		values = append(values, m.items[key])
	}
	return values
}

// onDemandMirror is a mirror whose watch runs only while it is needed. Only one goroutine may use it.
type onDemandMirror[Object metav1.Object, Value any] struct {
	watch    watchSpec
	convert  func(Object) (Value, bool)
	onChange func(Value)

	// mirror is nil while the watch is stopped.
	mirror *mirror[Object, Value]
	stop   context.CancelFunc
}

// setWatching starts or stops the watch. Each start gets a new mirror, which has yet to sync.
func (o *onDemandMirror[Object, Value]) setWatching(ctx context.Context, source *apiSource, wanted bool) {
	switch {
	case wanted && !o.isWatching():
		ctx, o.stop = context.WithCancel(ctx)
		o.mirror = newMirror(&source.mu, o.convert, o.onChange)
		store := o.mirror.newStore()
		source.onDemandWatches.Go(func() { source.watch(ctx, o.watch, store) })
	case !wanted && o.isWatching():
		o.stop()
		o.mirror = nil
	}
}

func (o *onDemandMirror[Object, Value]) isWatching() bool { return o.mirror != nil }

// isSyncing reports whether the watch has started, and its first list is not complete. The caller must hold mu.
func (o *onDemandMirror[Object, Value]) isSyncing() bool { return o.isWatching() && !o.mirror.synced }
