#!/bin/sh
# Runs a command beside a Slurm cluster of one node: `with_slurm.sh COMMAND...`. Run it as root, in a network namespace of
# its own, so that the daemons can be reached only on that loopback. They use no cgroup.
set -eu
ip link set lo up
# Slurm resolves no name on a machine whose only address is 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
folder=$(mktemp -d)
export SLURM_CONF="$folder/slurm.conf"
node=$(hostname -s)
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation=$folder
SlurmdSpoolDir=$folder
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
NodeName=$node NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
END
# slurmd always loads a cgroup plugin. That of version 1 touches nothing until another plugin asks it to.
echo CgroupPlugin=cgroup/v1 >"$folder/cgroup.conf"

slurmctld -D >"$folder/slurmctld.log" 2>&1 &
controller=$!
slurmd -D >"$folder/slurmd.log" 2>&1 &
worker=$!
trap 'kill $controller $worker; wait; rm -r "$folder"' EXIT
timeout 60 srun true || { cat "$folder"/*.log; exit 1; }
"$@"
