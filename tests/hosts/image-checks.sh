#!/usr/bin/env bash
# The half of tests/hosts/image that runs Podman. It has a network and mounts of its own, in which
# the stub is the scheduler, and the container is another host.
set -u
! ip -oneline link | grep -qv ' lo:' || { echo "use tests/hosts/image" >&2; exit 2; }

work=$(mktemp -d -p /var/tmp)
farm=$work/farm
scheduler=10.9.0.1
failures=0
own_cgroups=()

check() {
  if "${@:2}" >"$work/said" 2>&1; then echo "ok    $1"; else
    echo "FAIL  $1"
    { tail -n 20 "$work/said"; podman logs --tail 15 agent; } 2>&1 | sed 's/^/      | /'
    failures=$((failures + 1))
    return 1
  fi
}
eventually() {
  local deadline=$((SECONDS + 60))
  until "$@" &>/dev/null; do ((SECONDS < deadline)) || { "$@"; return; }; sleep 0.2; done
}
says() { local said; said=$("${@:2}" 2>&1); echo "$said"; grep -qE -- "$1" <<<"$said"; }
fails() { ! "$@"; }

podman() {
  command podman --root "$work/root" --runroot "$work/run" --tmpdir "$work/tmp" --events-backend none "$@"
}
inside() { podman exec agent "$@"; }

clear_up() {
  podman rm --all --force --time 0 &>/dev/null
  # shellcheck disable=SC2046 # One word for each job.
  kill -KILL $(jobs -p) 2>/dev/null
  wait 2>/dev/null
  for dir in "${own_cgroups[@]}"; do eventually rmdir "$dir"; done
  umount --quiet "$work/root/overlay" "$work/net"
  rm -rf --one-file-system "$work"
}
trap clear_up EXIT

prepare() {
  chmod 755 "$work"
  install -d -m 777 "$farm"
  install context/framewarden "$work"
  ip link set lo up
  touch "$work/net"
  unshare --net="$work/net" ip link add node type veth peer name head netns $$
  ip address add $scheduler/24 dev head && ip link set head up
  nsenter --net="$work/net" ip -batch - <<<$'link set lo up\naddress add 10.9.0.2/24 dev node\nlink set node up'

  if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    # As the kubelet has it: one kill by the kernel takes every process of the container.
    limits=(--memory 512m --memory-swap 512m --cpus 1 --cgroup-conf memory.oom.group=1)
    kill_counter=/sys/fs/cgroup/memory.events
    return
  fi
  # On v1, Podman would make its cgroups outside ours. crun starts nothing on some hybrid hosts.
  limits=(--cgroups disabled)
  kill_counter=/sys/fs/cgroup/memory/memory.oom_control
  umount --quiet --lazy /sys/fs/cgroup/unified
  for controller in memory cpu; do
    own_cgroups+=("/sys/fs/cgroup/$controller$(sed -nE "s/^[0-9]+:$controller(,cpuacct)?://p" /proc/self/cgroup)/image-$$")
  done
  mkdir "${own_cgroups[@]}"
  echo 512M >"${own_cgroups[0]}/memory.limit_in_bytes"
  echo 0 >"${own_cgroups[0]}/memory.swappiness"
  echo 100000 >"${own_cgroups[1]}/cpu.cfs_quota_us"
}

build() {
  local flags=(--quiet --isolation chroot --pull-never)
  podman import --quiet base.tar base &&
    podman build "${flags[@]}" --build-arg BASE=localhost/base -f Containerfile -t framewarden context
}

# A studio's image, as docs/container.md shows it.
build_on_it() {
  mkdir "$work/studio"
  cat >"$work/studio/render" <<'RENDER'
#!/usr/bin/perl
# render NAME MIB: grows to that size, and ends when it is told to. Only SIGKILL ends it sooner.
my ($name, $mib) = @ARGV;
$SIG{TERM} = 'IGNORE';
while (@held < $mib) { push @held, 'x' x (1 << 20); select undef, undef, undef, 0.005 }
open my $file, '>', "$name.up" or die $!;
select undef, undef, undef, 0.1 until -e "$name.finish";
RENDER
  printf '%s\n' 'FROM framewarden' 'USER root' 'COPY render /usr/local/bin' 'RUN chmod +x /usr/local/bin/render' \
    'USER 1000' >"$work/studio/Containerfile"
  podman build --quiet --isolation chroot --pull-never -t studio "$work/studio"
}

limited() (
  for dir in "${own_cgroups[@]}"; do echo $BASHPID >"$dir/cgroup.procs"; done
  "$@"
)

# Usage: start FLAG...
start() {
  podman rm --force --ignore --time 0 agent
  limited podman run --detach --name agent --network "ns:$work/net" --volume "$farm:$farm" "${limits[@]}" \
    --ulimit nofile=1024:1024 --ulimit nproc=1024:1024 "$@" studio && eventually probe startup
}

# Usage: probe KIND   Runs the command that the manifest has for it.
probe() {
  local command
  read -ra command < <(sed -n "/$1Probe:/,/command:/s/.*command: \[\(.*\)\]/\1/p" kubernetes.yaml | tr -d ,)
  inside "${command[@]}"
}

declare -A submitters
# Usage: submit NAME COMMAND
submit() {
  "$work/framewarden" submit --json --name "$1" --cores 0.25 --retries 0 --directory "$farm" --log-dir "$farm" \
    -- "$2" >"$farm/$1.json" 2>"$farm/$1.err" &
  submitters[$1]=$!
}
runs() { submit "$1" "render $1 100"; eventually test -e "$farm/$1.up" || { cat "$farm/$1.err"; return 1; }; }

# Usage: reports NAME STATUS CAUSE, for the first attempt, as the scheduler heard it.
reports() {
  eventually test -s "$farm/$1.json"
  # That cancels the job, and so its retry.
  kill -KILL "${submitters[$1]}"
  wait "${submitters[$1]}"
  says "\"attempt\":1,\"exit_status\":$2,.*\"cause\":\"?$3\"?," cat "$farm/$1".{json,err}
}

# Usage: hands_back NAME   The engine sends SIGKILL after the time, and the exit code is then 137.
hands_back() {
  check "a frame runs" runs "$1"
  check "the container stops" podman stop --time 60 agent
  check "by itself" says '^0$' podman inspect --format '{{.State.ExitCode}}' agent
  check "the frame reports 286, for a shutdown" reports "$1" 286 shutdown
  check "its log says why" grep 'container was told to stop' "$farm/$1".*.rqlog*
}

prepare
check "the image builds" build || exit 1
check "a studio's image builds on it" build_on_it || exit 1

echo "-- as a pod, with the Python RQD's variable (at $SECONDS s)"
install -d -m 777 "$work/state"
check "it starts with no privileges, and read-only" start --env CUEBOT_HOSTNAME=$scheduler \
  --env FRAMEWARDEN_KILL_GRACE=1h --cap-drop all --security-opt no-new-privileges --read-only \
  --volume "$work/state:/var/lib/framewarden" || exit 1
check "the agent is pid 1" says '^framewarden$' inside cat /proc/1/comm
check "and cannot make cgroups" says 'containment: process-group' podman logs agent
check "it offers the container's cores and memory" says 'with 1 core and 512 MiB' podman logs agent
check "it is alive without a scheduler" probe liveness
check "but not ready" says 'FAIL +scheduler' probe readiness
check "as the probe's exit code says" fails probe readiness
"$work/framewarden" stub --listen 0.0.0.0:8443 --allow 10.9.0.2 --state-dir "$work/stub" &>"$work/stub.log" &
check "it is ready with one" eventually probe readiness

check "an honest frame runs" runs honest || exit 1
submit guilty 'render guilty 1000; exit 0'
check "one that outgrows the container reports 33" reports guilty 33 host_under_oom
check "the kernel killed nothing" says '^oom_kill 0$' inside cat $kill_counter
touch "$farm/honest.finish"
check "the honest frame ends well" reports honest 0 null

check "another runs" runs lost
check "the container is killed" podman kill agent
podman wait agent >/dev/null
check "it starts again" limited podman start agent
check "and reports that frame with 286" reports lost 286 lost
hands_back stopped

echo "-- as in the sandbox, with the Rust RQD's variables, and below an init (at $SECONDS s)"
check "it starts as root" start --init --user root --env FRAMEWARDEN_RUN_AS=agent \
  --env OPENRQD__GRPC__CUEBOT_ENDPOINTS=$scheduler:8443 --env OPENRQD__MACHINE__USE_IP_AS_HOSTNAME=true || exit 1
check "the agent is not pid 1" says 'init$' inside cat /proc/1/comm
hands_back below-init

echo "-- under a uid that has no account (at $SECONDS s)"
check "it starts" start --user 4321 --passwd=false --env CUEBOT_HOSTNAME=$scheduler || exit 1
hands_back nameless

echo "$failures failed (at $SECONDS s)"
[ $failures = 0 ]
