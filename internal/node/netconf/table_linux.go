package netconf

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
)

// table is the contents of an nftables table, as a plain value. A table without chains stands for no table at all.
type table struct {
	sets   []*set
	chains []chain
}

// set is a named nftables set, or a map if it has values.
type set struct {
	name    string
	keyType nftables.SetDatatype
	// keys holds the elements, each as the bytes that the kernel compares.
	keys map[string]bool
	// values holds a map's value for each of keys, as the bytes that a lookup loads. It is nil for a plain set.
	values    map[string]string
	valueType nftables.SetDatatype
	// size limits the number of elements. Zero leaves that to the kernel.
	size uint32
	// timeout is nonzero for a set whose elements are added by rules, and expire.
	timeout time.Duration
	// hostByteOrder is true if the keys are numbers in the processor's byte order.
	hostByteOrder bool
}

// chain is an nftables chain. A chain without a hook is reached only by a jump or a goto.
type chain struct {
	name      string
	chainType nftables.ChainType
	hook      *nftables.ChainHook
	priority  nftables.ChainPriority
	// device names the interface of an ingress or egress hook.
	device string
	rules  []exprs
}

// addSet adds an empty set.
func (t *table) addSet(name string, keyType nftables.SetDatatype) *set {
	added := &set{name: name, keyType: keyType, keys: map[string]bool{}}
	t.sets = append(t.sets, added)
	return added
}

// addMap adds an empty map.
func (t *table) addMap(name string, keyType, valueType nftables.SetDatatype) *set {
	added := t.addSet(name, keyType)
	added.valueType = valueType
	added.values = map[string]string{}
	return added
}

// put adds an element to a map, or changes its value.
func (s *set) put(key, value string) {
	s.keys[key] = true
	s.values[key] = value
}

// addAddressSet adds a set of those addresses that are of the family. Its name gets the family's suffix.
func (t *table) addAddressSet(name string, f family, addrs []netip.Addr) *set {
	added := t.addSet(name+f.suffix, f.addressType)
	for _, addr := range addrs {
		if familyOf(addr) == f {
			added.addAddress(addr)
		}
	}
	return added
}

// addPortSet adds an empty set for the keys that portKey returns. Its name gets the family's suffix.
func (t *table) addPortSet(name string, f family) *set {
	keyType := nftables.MustConcatSetType(f.addressType, nftables.TypeInetProto, nftables.TypeInetService)
	return t.addSet(name+f.suffix, keyType)
}

// portKeyTypeWith is the type of the keys that portKey returns, followed by one more field.
func (f family) portKeyTypeWith(field nftables.SetDatatype) nftables.SetDatatype {
	return nftables.MustConcatSetType(f.addressType, nftables.TypeInetProto, nftables.TypeInetService, field)
}

func (s *set) addAddress(addr netip.Addr) { s.keys[string(addr.AsSlice())] = true }

// portKey concatenates an address, a protocol and a port. Each is padded to a multiple of four bytes, as nftables
// requires.
func portKey(addr netip.Addr, port Port) string {
	key := append(addr.AsSlice(), port.Protocol, 0, 0, 0)
	key = append(key, byte(port.Number>>8), byte(port.Number), 0, 0)
	return string(key)
}

// targetType is the type of the values that targetValue returns.
func (f family) targetType() nftables.SetDatatype {
	return nftables.MustConcatSetType(f.addressType, nftables.TypeInetService)
}

// targetValue concatenates an address and a port, as dnatToLoaded expects them.
func targetValue(target netip.AddrPort) string {
	return string(slices.Concat(target.Addr().AsSlice(), bigEndian16(target.Port()), []byte{0, 0}))
}

// addChain adds a chain that is attached to no hook.
func (t *table) addChain(name string, rules ...exprs) {
	t.chains = append(t.chains, chain{name: name, rules: rules})
}

// addFilterChain adds a base chain of the type filter.
func (t *table) addFilterChain(name string, hook *nftables.ChainHook, priority nftables.ChainPriority, rules ...exprs) {
	added := chain{name: name, chainType: nftables.ChainTypeFilter, hook: hook, priority: priority, rules: rules}
	t.chains = append(t.chains, added)
}

// addNATChain adds a base chain of the type nat.
func (t *table) addNATChain(name string, hook *nftables.ChainHook, priority nftables.ChainPriority, rules ...exprs) {
	added := chain{name: name, chainType: nftables.ChainTypeNAT, hook: hook, priority: priority, rules: rules}
	t.chains = append(t.chains, added)
}

// addDeviceChain adds a base chain at the ingress or egress hook of one interface.
func (t *table) addDeviceChain(name string, hook *nftables.ChainHook, device string, rules ...exprs) {
	added := chain{name: name, chainType: nftables.ChainTypeFilter, hook: hook, device: device, rules: rules}
	t.chains = append(t.chains, added)
}

// findSet returns the named set. If the table has none, it returns one whose keys are nil.
func (t *table) findSet(name string) *set {
	for _, s := range t.sets {
		if s.name == name {
			return s
		}
	}
	return &set{}
}

// applyDelta removes the elements of before's sets from the table, and adds those of after's.
// If the table lacks one of these sets, it changes nothing and reports false.
func (t *table) applyDelta(before, after *table) bool {
	for _, s := range slices.Concat(before.sets, after.sets) {
		if t.findSet(s.name).keys == nil {
			return false
		}
	}
	for _, s := range before.sets {
		own := t.findSet(s.name)
		for key := range s.keys {
			delete(own.keys, key)
			delete(own.values, key)
		}
	}
	for _, s := range after.sets {
		own := t.findSet(s.name)
		maps.Copy(own.keys, s.keys)
		maps.Copy(own.values, s.values)
	}
	return true
}
