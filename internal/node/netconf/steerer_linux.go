package netconf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/google/nftables"

	"berth.dev/berth/internal/node/failover/packet"
	"berth.dev/berth/internal/node/steering"
)

// steerTablePrefix, followed by the name of an interface, names a steering table.
const steerTablePrefix = "berth-steer-"

var steerFamilies = [...]family{steering.IPv4: ipv4.implied(), steering.IPv6: ipv6.implied()}

// SteerTable keeps the steering rules of one interface and family in step with a plan.
// It is not safe for concurrent use.
type SteerTable struct {
	writer tableWriter
	family steering.Family
	// applied and settings are as last written. applied is nil if the kernel's table is unknown.
	applied  *numberedPlan
	settings SteerSettings
}

// NewSteerTable returns a SteerTable. It changes nothing on the node until Apply or Delete is called.
func NewSteerTable(interfaceName string, family steering.Family) *SteerTable {
	tableFamily := nftables.TableFamily(steerFamilies[family].number)
	return &SteerTable{writer: newTableWriter(steerTablePrefix+interfaceName, tableFamily), family: family}
}

// LooseTCP reads the value for SteerSettings.
// https://docs.kernel.org/networking/nf_conntrack-sysctl.html
func LooseTCP() bool { return readSysctl("netfilter/nf_conntrack_tcp_loose", 1) != 0 }

func steerTag(tableName string) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE([]byte(tableName)))
}

// SteerChange says what [SteerTable.Apply] has done.
type SteerChange int

const (
	// SteerUnchanged means that no transaction was committed.
	SteerUnchanged SteerChange = iota
	// SteerUpdated means that elements have changed.
	SteerUpdated
	// SteerRewritten means that the whole table was written. The caller must repeat its [SteerCommands].
	SteerRewritten
)

// Apply makes the table match the plan, in one transaction.
func (s *SteerTable) Apply(settings SteerSettings, plan steering.Plan) (SteerChange, error) {
	previous := s.applied
	next := numberPlan(plan)
	s.applied = nil

	if previous != nil && settings == s.settings {
		before, _ := s.elements(previous, next)
		after, _ := s.elements(next, previous)
		if reflect.DeepEqual(before, after) {
			s.applied = next
			return SteerUnchanged, nil
		}
		if s.writer.updateElements(after.sets, before, after) == nil {
			s.applied = next
			return SteerUpdated, nil
		}
	}

	desired, sets := s.elements(next, &numberedPlan{})
	rules := steerRules{
		table:         desired,
		steerSets:     sets,
		SteerSettings: settings,
		f:             steerFamilies[s.family],
		tag:           steerTag(s.writer.handle.Name),
	}
	rules.addChains()
	// What packets have taught an earlier run is kept, unless another release has left a table of another form.
	if s.writer.refillTable(desired) != nil {
		if err := s.writer.replaceTable(desired); err != nil {
			return SteerUnchanged, fmt.Errorf("write the nftables table %s: %w", s.writer.handle.Name, err)
		}
	}
	// The rules and elements would take much memory, and verify needs only the last chain.
	s.writer.applied = &table{chains: slices.Clone(desired.chains[len(desired.chains)-1:])}
	s.applied = next
	s.settings = settings
	return SteerRewritten, nil
}

func (s *SteerTable) elements(plan, other *numberedPlan) (*table, steerSets) {
	t := &table{}
	sets := t.addSteerSets(steerFamilies[s.family])
	sets.fill(plan, other, s.family)
	return t, sets
}

// Verify reports false if another program has deleted or flushed the table. The next Apply then writes it whole.
func (s *SteerTable) Verify() bool {
	if !s.writer.verify() {
		s.Invalidate()
	}
	return s.applied != nil
}

// Invalidate makes the next Apply write the whole table.
func (s *SteerTable) Invalidate() { s.applied = nil }

// Delete removes the table from the kernel.
func (s *SteerTable) Delete() error {
	s.applied = nil
	return s.writer.deleteTable()
}

// SteeredAddresses lists the addresses that the table in the kernel steers, whichever process wrote it.
func (s *SteerTable) SteeredAddresses() (addrs []netip.Addr) {
	for _, key := range s.readKeys(steeredSet) {
		if addr, ok := netip.AddrFromSlice(key); ok {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// BlockedTargets lists the endpoints on this node that new connections have lately failed to reach.
func (s *SteerTable) BlockedTargets() (targets []netip.AddrPort) {
	if s.applied == nil || len(s.applied.targets) == 0 {
		return nil
	}
	for _, key := range s.readKeys(blockedSet) {
		targets = append(targets, s.applied.targets[binary.NativeEndian.Uint32(key)]...)
	}
	return targets
}

// readKeys returns the keys of a set. A set that does not exist has none.
func (s *SteerTable) readKeys(setName string) (keys [][]byte) {
	conn, err := dialNftables()
	if err != nil {
		return nil
	}
	elements, _ := conn.GetSetElements(&nftables.Set{Table: s.writer.handle, Name: setName})
	for _, element := range elements {
		keys = append(keys, element.Key)
	}
	return keys
}

// SteeredInterfaces lists the names of the interfaces that have a steering table in the kernel.
func SteeredInterfaces() (names []string) {
	conn, err := dialNftables()
	if err != nil {
		return nil // A kernel without nftables has no tables.
	}
	tables, _ := conn.ListTables()
	for _, handle := range tables {
		if name, found := strings.CutPrefix(handle.Name, steerTablePrefix); found && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// RemoveSteerTables deletes every steering table.
func RemoveSteerTables() error {
	var errs []error
	for _, name := range SteeredInterfaces() {
		for _, family := range steering.Families {
			errs = append(errs, NewSteerTable(name, family).Delete())
		}
	}
	return errors.Join(errs...)
}

// SteerCommands changes the state of an interface's steering tables by packets on lo, which takes microseconds and
// waits for no other program's transaction. A command to a table that does not exist does nothing.
//
// The methods return no errors. They fail only if no packet socket can be opened, and then no test packet is sent
// either, so that nothing is steered. SteerCommands is not safe for concurrent use.
type SteerCommands struct {
	tag      []byte
	injector loopbackInjector
}

// NewSteerCommands returns the SteerCommands for the named interface.
func NewSteerCommands(interfaceName string) *SteerCommands {
	return &SteerCommands{tag: steerTag(steerTablePrefix + interfaceName)}
}

// Renew keeps the table taking new connections for [AddressLifetime].
func (c *SteerCommands) Renew(family steering.Family) { c.send(family, commandRenew, nil) }

// SetDown says whether a node is down. It is for [AddressLifetime], unless this is repeated.
func (c *SteerCommands) SetDown(family steering.Family, node steering.Node, isDown bool) {
	command := byte(commandNodeUp)
	if isDown {
		command = commandNodeDown
	}
	c.send(family, command, nativeEndian32(nodeValue(node)))
}

// AddressChanged says that the flows of an address may be on other nodes than their buckets say.
func (c *SteerCommands) AddressChanged(addr netip.Addr) {
	c.send(steering.FamilyOf(addr), commandAddressChanged, addr.AsSlice())
}

// AllChanged says that of every address. It also keeps connections that cannot be found from being reset for a while.
func (c *SteerCommands) AllChanged(family steering.Family) { c.send(family, commandAllChanged, nil) }

// SendTest sends a test packet to a node.
func (c *SteerCommands) SendTest(family steering.Family, node steering.Node) {
	_ = c.injector.send(packet.AppendSteeringTest(nil, family, c.tag, nativeEndian32(nodeValue(node))))
}

func (c *SteerCommands) send(family steering.Family, command byte, argument []byte) {
	const hopLimit = 1 // If no rule drops the packet, it is not forwarded.
	source, destination := family.TestAddresses()
	body := slices.Concat(c.tag, []byte{command, 0, 0, 0}, argument)
	_ = c.injector.send(packet.AppendIP(nil, source, destination, hopLimit, commandProtocol, body))
}

// Close releases the socket.
func (c *SteerCommands) Close() { c.injector.close() }
