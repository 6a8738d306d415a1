package netconf

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// elementsPerMessage keeps a list of set elements within the 64 KiB that a netlink attribute can hold.
	elementsPerMessage = 512
	// transactionBufferSize is large enough for a whole transaction, and for the kernel's acknowledgments of it.
	transactionBufferSize = 64 << 20
)

// tableWriter writes one nftables table to the kernel. It remembers what it wrote, so that it can send only the set
// elements that change.
type tableWriter struct {
	handle *nftables.Table
	// applied is the table as last written, or nil if the kernel's table is unknown.
	applied *table
}

func newTableWriter(name string, family nftables.TableFamily) tableWriter {
	return tableWriter{handle: &nftables.Table{Name: name, Family: family}}
}

func dialNftables() (*nftables.Conn, error) {
	enlargeBuffers := func(conn *netlink.Conn) error {
		// Without the permission to exceed the system's limits these calls fail, but small tables still fit.
		_ = conn.SetWriteBuffer(transactionBufferSize)
		_ = conn.SetReadBuffer(transactionBufferSize)
		return nil
	}
	return nftables.New(nftables.WithSockOptions(enlargeBuffers))
}

// apply makes the kernel's table equal to the desired one, in one transaction.
func (w *tableWriter) apply(desired *table) error {
	previous := w.applied
	w.applied = nil

	// Tables with equal chains have the same sets, so only their elements can differ.
	sameChains := previous != nil && reflect.DeepEqual(previous.chains, desired.chains)
	if sameChains && w.updateElements(desired.sets, previous, desired) == nil {
		w.applied = desired
		return nil
	}

	err := w.replaceTable(desired)
	nothingToDelete := len(desired.chains) == 0 && isUnsupported(err)
	if err != nil && !nothingToDelete {
		return fmt.Errorf("write the nftables table %s: %w", w.handle.Name, err)
	}
	w.applied = desired
	return nil
}

// applyDelta replaces the set elements of before with those of after. If it reports false, the caller must apply.
func (w *tableWriter) applyDelta(before, after *table) bool {
	if w.applied == nil || !w.applied.applyDelta(before, after) {
		return false
	}
	if err := w.updateElements(w.applied.sets, before, after); err != nil {
		w.invalidate()
		return false
	}
	return true
}

// deleteTable removes the table from the kernel, if it is there.
func (w *tableWriter) deleteTable() error {
	w.invalidate()
	return w.apply(&table{})
}

// invalidate makes the next apply write the whole table.
func (w *tableWriter) invalidate() { w.applied = nil }

func (w *tableWriter) hasWrittenRules() bool { return w.applied != nil && len(w.applied.chains) > 0 }

// restore writes the last applied table again, whole.
func (w *tableWriter) restore() error {
	if !w.hasWrittenRules() {
		return nil
	}
	applied := w.applied
	w.invalidate()
	return w.apply(applied)
}

// verify reports whether the table is still in the kernel. If it is not, the next apply writes it whole.
// Counting the rules of one chain is enough to notice that the table was deleted or flushed.
func (w *tableWriter) verify() bool {
	if !w.hasWrittenRules() {
		return true
	}
	lastChain := w.applied.chains[len(w.applied.chains)-1]
	if conn, err := dialNftables(); err == nil {
		rules, err := conn.GetRules(w.handle, &nftables.Chain{Name: lastChain.name})
		if err == nil && len(rules) == len(lastChain.rules) {
			return true
		}
	}
	w.invalidate()
	return false
}

// isUnsupported reports whether an error means that the kernel cannot have such a table at all.
func isUnsupported(err error) bool {
	return errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT) || errors.Is(err, unix.EPROTONOSUPPORT)
}

// replaceTable deletes the table and creates it anew, in one transaction.
func (w *tableWriter) replaceTable(desired *table) error {
	conn, err := dialNftables()
	if err != nil {
		return err
	}
	conn.AddTable(w.handle) // Deleting a table fails unless it exists.
	conn.DelTable(w.handle)
	if len(desired.chains) > 0 {
		conn.AddTable(w.handle)
	}
	return w.writeContents(conn, desired)
}

// refillTable is like replaceTable, but keeps the elements of the sets that rules add to.
// It fails if the kernel has a set or a chain of the same name and another kind.
func (w *tableWriter) refillTable(desired *table) error {
	conn, err := dialNftables()
	if err != nil {
		return err
	}
	conn.AddTable(w.handle)
	conn.FlushTable(w.handle)
	existing, _ := conn.GetSets(w.handle) // This fails for a new table, which has none.
	for _, handle := range existing {
		if desired.findSet(handle.Name).timeout == 0 {
			conn.FlushSet(&nftables.Set{Table: w.handle, Name: handle.Name})
		}
	}
	return w.writeContents(conn, desired)
}

// writeContents adds the sets and chains to a transaction, and commits it.
func (w *tableWriter) writeContents(conn *nftables.Conn, desired *table) error {
	for i, s := range desired.sets {
		handle := w.setHandle(s)
		handle.ID = uint32(i + 1) // The library's own counter is not safe for concurrent use.
		if err := conn.AddSet(handle, nil); err != nil {
			return err
		}
		if err := queueElements(conn.SetAddElements, handle, s.elementsNotIn(&set{})); err != nil {
			return err
		}
	}

	for _, c := range desired.chains {
		handle := &nftables.Chain{Table: w.handle, Name: c.name, Type: c.chainType, Hooknum: c.hook, Device: c.device}
		if c.hook != nil {
			handle.Priority = &c.priority
		}
		conn.AddChain(handle)
		for _, rule := range c.rules {
			conn.AddRule(&nftables.Rule{Table: w.handle, Chain: handle, Exprs: rule})
		}
	}
	return conn.Flush()
}

// updateElements adds and deletes the elements of the sets in which two tables differ, in one transaction.
func (w *tableWriter) updateElements(sets []*set, before, after *table) error {
	conn, err := dialNftables()
	if err != nil {
		return err
	}
	for _, s := range sets {
		handle := w.setHandle(s)
		oldSet := before.findSet(s.name)
		newSet := after.findSet(s.name)
		// Deleting comes first, because the kernel changes a value only by deleting its element and adding it again.
		deleted := oldSet.elementsNotIn(newSet)
		for i := range deleted {
			deleted[i].Val = nil
		}
		if err := queueElements(conn.SetDeleteElements, handle, deleted); err != nil {
			return err
		}
		if err := queueElements(conn.SetAddElements, handle, newSet.elementsNotIn(oldSet)); err != nil {
			return err
		}
	}
	return conn.Flush()
}

// setHandle describes a set to the nftables library.
func (w *tableWriter) setHandle(s *set) *nftables.Set {
	handle := &nftables.Set{Table: w.handle, Name: s.name, KeyType: s.keyType, Size: s.size}
	if s.values != nil {
		handle.IsMap = true
		handle.DataType = s.valueType
	}
	if s.timeout != 0 {
		handle.Dynamic = true
		handle.HasTimeout = true
		handle.Timeout = s.timeout
	}
	if s.hostByteOrder {
		handle.KeyByteOrder = binaryutil.NativeEndian
	}
	return handle
}

// elementOperation is a connection's SetAddElements or SetDeleteElements.
type elementOperation func(*nftables.Set, []nftables.SetElement) error

// elementsNotIn returns the elements that the other set lacks, or has with another value.
func (s *set) elementsNotIn(other *set) (elements []nftables.SetElement) {
	for key := range s.keys {
		if !other.keys[key] || other.values[key] != s.values[key] {
			elements = append(elements, nftables.SetElement{Key: []byte(key), Val: []byte(s.values[key])})
		}
	}
	return elements
}

func queueElements(operation elementOperation, handle *nftables.Set, elements []nftables.SetElement) error {
	for chunk := range slices.Chunk(elements, elementsPerMessage) {
		if err := operation(handle, chunk); err != nil {
			return err
		}
	}
	return nil
}
