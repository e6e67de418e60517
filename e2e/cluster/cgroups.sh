# shellcheck shell=bash
# The node's own cgroups, on v1 or v2.

readonly CGROUP_CONTROLLERS='+cpu +cpuset +memory +pids'

has_cgroup_v2() { [[ $(stat -fc %T /sys/fs/cgroup) == cgroup2fs ]]; }

# Make the node's cgroup in each hierarchy, and list them in a file.
make_cgroups() {
  local name
  name=k8s-$(cksum <<<"$CLUSTER_DIR" | cut -d' ' -f1)
  findmnt -rn -t cgroup,cgroup2 -o TARGET,FSTYPE,FS-OPTIONS >"$RUN/cgroup-mounts"
  if has_cgroup_v2; then make_v2_cgroup "$name"; else make_v1_cgroups "$name"; fi
}

# At the top, because a v2 cgroup that holds processes, as the caller's does, cannot pass
# controllers on to a child.
make_v2_cgroup() {
  local dir=/sys/fs/cgroup/$1
  echo "$CGROUP_CONTROLLERS" >/sys/fs/cgroup/cgroup.subtree_control ||
    die "cannot switch on $CGROUP_CONTROLLERS in /sys/fs/cgroup; in a container, first move its processes to a child cgroup"
  echo "$dir" >"$RUN/cgroups"
  mkdir -p "$dir/daemons"
  echo 600 >"$dir/cpu.weight" # as cpu.shares below
}

# Below the caller's, whose limits then apply.
make_v1_cgroups() {
  local mount type options controllers path dir
  while read -r mount type options; do
    while IFS=: read -r _ controllers path; do
      if [[ $type == cgroup2 ]]; then
        [[ -z $controllers ]] || continue
      else
        [[ -n $controllers && ,$options, == *,$controllers,* ]] || continue
      fi
      dir=$mount${path%/}/$1
      echo "$dir" >>"$RUN/cgroups"
      mkdir -p "$dir"
      if [[ $controllers == *cpuset* ]]; then # a new cpuset starts out empty
        cat "$dir/../cpuset.cpus" >"$dir/cpuset.cpus"
        cat "$dir/../cpuset.mems" >"$dir/cpuset.mems"
      fi
      # By default the whole cluster would weigh as much as one process beside it, and on a
      # busy machine its probes and leases would time out.
      [[ ! -e $dir/cpu.shares ]] || echo $((6 * 1024)) >"$dir/cpu.shares"
    done </proc/self/cgroup
  done <"$RUN/cgroup-mounts"
}

join_cgroups() {
  local dir
  while read -r dir; do echo "$BASHPID" >"$dir/cgroup.procs"; done <"$RUN/cgroups"
}

# Once the node's cgroup is the root of its namespace, empty it, so that pods get controllers.
delegate_cgroup() {
  local dir
  has_cgroup_v2 || return 0
  dir=$(<"$RUN/cgroups")
  echo "$BASHPID" >"$dir/daemons/cgroup.procs"
}

remove_cgroups() {
  local dir
  [[ -f $RUN/cgroups ]] || return 0
  while read -r dir; do
    [[ ! -d $dir ]] || find "$dir" -depth -type d -delete || return 1
  done <"$RUN/cgroups"
}
