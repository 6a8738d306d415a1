package netconf

import (
	"github.com/google/nftables"

	"berth.dev/berth/internal/node/reachability"
)

// Overrider translates the new connections of some Service ports in place of kube-proxy, to keep them away from the
// pods of nodes that are down. Its rules do not follow the endpoints by themselves, so they stop acting unless they are
// renewed within [AddressLifetime].
//
// An Overrider is not safe for concurrent use.
type Overrider struct {
	writer   tableWriter
	injector loopbackInjector
}

// NewOverrider returns an Overrider. Its first Apply atomically replaces whatever an earlier run left.
func NewOverrider() *Overrider {
	return &Overrider{writer: newTableWriter(overrideTableName, nftables.TableFamilyINet)}
}

// Apply makes the rules match the overrides, and renews them. With no overrides there is no table.
// If nothing has changed, it makes no nftables transaction, since each one delays kube-proxy.
func (o *Overrider) Apply(overrides []reachability.Override) error {
	o.writer.verify() // If the table is gone, this makes apply write it whole.
	if err := o.writer.apply(overrideTable(overrides)); err != nil || len(overrides) == 0 {
		return err
	}
	for _, f := range families {
		body := append([]byte(overrideCommandTag), f.number)
		if err := o.injector.sendCommand(body); err != nil {
			return err
		}
	}
	return nil
}

// Invalidate makes the next Apply write the rules again, after another program has deleted from them.
func (o *Overrider) Invalidate() { o.writer.invalidate() }

// Close releases the Overrider's socket, and leaves the rules in place.
func (o *Overrider) Close() { o.injector.close() }
