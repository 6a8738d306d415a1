#!/usr/bin/env bash
# Stands in for journalctl on a lab machine: it prints the end of a unit's log, whatever its age.
lines=10
while (($#)); do
	case $1 in
	-n | --lines) lines=$2 ;;
	-u | --unit) unit=${2%.service} ;;
	esac
	shift
done
exec tail -n "$lines" "/var/log/$unit.log"
