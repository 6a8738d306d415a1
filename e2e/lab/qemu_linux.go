package lab

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"berth.dev/berth/e2e/lab/console"
	"berth.dev/berth/e2e/lab/setup"
)

const consoleNamespace namespace = console.Namespace

// kernelArguments make the guest boot and run as fast as emulation allows. With norandmaps, a library has the same
// address in every process, so QEMU translates its code only once.
const kernelArguments = "root=/dev/vda rw console=ttyS0 net.ifnames=0 quiet norandmaps mitigations=off " +
	"init_on_alloc=0 transparent_hugepage=never cryptomgr.notests fsck.mode=skip"

// guest is an emulated machine on Debian's kernel. All the hosts in it share one CPU, and so pause together.
type guest struct {
	// monitor is the path of QEMU's QMP socket.
	monitor string
	exited  chan struct{}
}

// startGuest starts QEMU with the given NICs, and does not wait for the guest to boot. In the guest, the NICs are
// eth1, eth2 and so on.
func (c *Cluster) startGuest(t T, nics []*NIC) *guest {
	t.Helper()
	image := os.Getenv(envGuestDir)
	if image == "" {
		t.Fatalf("the guest has no disk: give lab.Main the tier lab.Guest")
	}
	shareWithGuest(t)
	g := &guest{monitor: c.Path("monitor"), exited: make(chan struct{})}
	// Software emulation works on any machine. It takes a whole core, so nice gives the control plane priority.
	cmd := exec.Command("nice", "-n", "2", "qemu-system-x86_64", "-nodefaults", "-display", "none", "-no-reboot",
		"-accel", "tcg,tb-size=512", "-smp", "1", "-m", "1536",
		"-kernel", filepath.Join(image, "kernel"), "-initrd", filepath.Join(image, "initrd"),
		"-append", kernelArguments,
		"-drive", "file="+filepath.Join(image, "disk")+",format=raw,if=virtio,snapshot=on",
		"-virtfs", "local,mount_tag=lab,security_model=none,readonly=on,path="+runDir,
		"-virtfs", "local,mount_tag=bin,security_model=none,readonly=on,path="+binDir,
		"-device", "virtio-rng-pci", "-serial", "stdio",
		"-qmp", "unix:"+g.monitor+",server=on,wait=off")
	cmd.Env = append(os.Environ(), "TMPDIR="+c.dir) // QEMU keeps the guest's disk writes there.

	noError(t, consoleNamespace.create(), "create the console's namespace")
	t.Cleanup(func() { noError(t, consoleNamespace.remove(), "remove the console's namespace") })
	addTap(t, cmd, consoleNamespace, "console", net.HardwareAddr{2, 0, 0, 0, 0xff, 0})
	err := consoleNamespace.do(func() error {
		return configureInterface("console", netip.MustParsePrefix("192.0.2.1/30"))
	})
	noError(t, err, "set up the console")
	for _, nic := range nics {
		addTap(t, cmd, switchNamespace, nic.port(), nic.MAC)
		err := switchNamespace.withInterface(nic.Network.Name, func(bridge netlink.Link) error {
			port := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: nic.port()}}
			return errors.Join(netlink.LinkSetMaster(port, bridge), netlink.LinkSetUp(port))
		})
		noError(t, err, "plug in "+nic.port())
	}

	log, err := os.Create(guestLog())
	noError(t, err, "open the guest's log")
	defer log.Close()
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	noError(t, cmd.Start(), "start QEMU")
	go func() {
		_ = cmd.Wait() // The guest's log has the reason.
		close(g.exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // It may have exited already.
		<-g.exited
	})
	return g
}

// extendForGuest lengthens a timeout if the cluster has a guest, whose emulated CPU is slow.
func (c *Cluster) extendForGuest(d time.Duration) time.Duration {
	if c.guest == nil {
		return d
	}
	return d + 2*time.Second
}

func guestLog() string { return filepath.Join(logDir(), "guest-console.log") }

// shareWithGuest copies the programs that the guest runs into the lab's directory, which the guest mounts.
func shareWithGuest(t T) {
	path := filepath.Join(runDir, "guest.sh")
	noError(t, writeFile(path, []byte(readScript(t, "guest")), 0o755), "write "+path)
	programs := []string{
		setup.ProgramPath(repository(), "labguest"),
		setup.ProgramPath(repository(), "labweb"),
		lookPath(t, "kube-proxy"),
	}
	for _, program := range programs {
		if shared := filepath.Join(binDir, filepath.Base(program)); !exists(shared) {
			noError(t, copyFile(program, shared), "give the guest "+program)
		}
	}
}

// addTap gives QEMU a NIC whose other end is a new tap device in ns, until t ends.
func addTap(t T, qemu *exec.Cmd, ns namespace, name string, mac net.HardwareAddr) {
	tap := &netlink.Tuntap{
		LinkAttrs:  netlink.NewLinkAttrs(),
		Mode:       netlink.TUNTAP_MODE_TAP,
		Flags:      netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR,
		Queues:     1,
		NonPersist: true,
	}
	tap.Name = name
	noError(t, ns.do(func() error { return netlink.LinkAdd(tap) }), "add the tap device "+name)
	t.Cleanup(func() { tap.Fds[0].Close() })

	const firstExtraFile = 3
	fd := firstExtraFile + len(qemu.ExtraFiles)
	qemu.ExtraFiles = append(qemu.ExtraFiles, tap.Fds[0])
	// A bond needs the speed and duplex of its ports.
	qemu.Args = append(qemu.Args, "-netdev", fmt.Sprintf("tap,id=%s,fd=%d", name, fd),
		"-device", fmt.Sprintf("virtio-net-pci,netdev=%s,mac=%s,speed=1000,duplex=full,romfile=", name, mac))
}

func (g *guest) waitBooted(t T) {
	t.Helper()
	Within(t, 5*Timeout, "the guest to boot (see "+guestLog()+")", func() error {
		select {
		case <-g.exited:
			log, _ := os.ReadFile(guestLog()) // It is only for the error message.
			t.Fatalf("QEMU has exited:\n%s", lastLines(string(log), logLines))
		default:
		}
		return consoleNamespace.do(func() error {
			conn, err := net.DialTimeout("tcp", console.Address, requestTimeout)
			if err != nil {
				return err
			}
			return conn.Close()
		})
	})
}

// enter returns the start of a command line that runs a program on a host of the guest.
func (*guest) enter(host string) []string {
	return append(consoleNamespace.enter(), "labguest", "run", host)
}

func (*guest) dial(ctx context.Context, host, network, address string) (conn net.Conn, err error) {
	if network != "tcp" && network != "sctp" {
		return nil, fmt.Errorf("%s is in the guest, from which the lab dials only TCP and SCTP", host)
	}
	err = consoleNamespace.do(func() (err error) {
		conn, err = console.Dial(ctx, host, network, address)
		return err
	})
	return conn, err
}

// setCarrier plugs or unplugs a NIC of the guest. It uses QEMU's monitor, because the guest does not see the link
// state of a tap device.
func (g *guest) setCarrier(port string, up bool) error {
	conn, err := net.Dial("unix", g.monitor)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(Timeout)); err != nil {
		return err
	}

	fmt.Fprintln(conn, `{"execute": "qmp_capabilities"}`)
	fmt.Fprintf(conn, `{"execute": "set_link", "id": "carrier", "arguments": {"name": %q, "up": %t}}`+"\n", port, up)

	replies := bufio.NewReader(conn)
	for {
		reply, err := replies.ReadString('\n')
		if err != nil {
			return err
		}
		if strings.Contains(reply, `"carrier"`) {
			return errorUnless(strings.Contains(reply, `"return"`), reply)
		}
	}
}
