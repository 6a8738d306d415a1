#!/bin/sh
# Runs once the guest has booted, and has mounted the lab's directory. It ends as the console's server.
set -eu
export PATH="/run/lab/bin:$PATH"
# Programs do not change, so the guest may cache them.
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 bin /run/lab/bin
# What Kubespray loads.
modprobe --all br_netfilter nf_conntrack ip_vs ip_vs_rr
ip netns attach n1 1
# The console is the first NIC, and must give up the name eth0.
ip -batch - <<END
netns add console
link set eth0 netns console
END
ip -netns console -batch - <<END
address add 192.0.2.2/30 dev eth0
link set eth0 up
END
exec labguest serve
