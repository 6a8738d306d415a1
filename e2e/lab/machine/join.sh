#!/usr/bin/env bash
# join.sh CGROUP... -- COMMAND... runs a command in those cgroups.
set -euo pipefail
while [[ $1 != -- ]]; do
	echo 0 >"$1/cgroup.procs"
	shift
done
exec "${@:2}"
