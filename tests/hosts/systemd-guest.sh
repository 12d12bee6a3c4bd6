#!/usr/bin/env bash
# The guest's half of tests/hosts/systemd. Prints "ok" or "FAIL" for each check, and exits 0 if it
# reached the end.
# The program moves between /usr and /usr/local, so bash must not remember where it was.
set -u +o hashall

# It installs packages and kills services, so it must never run on a real host.
if [ "$(findmnt -no SOURCE,FSTYPE /job | xargs)" != "job 9p" ]; then
  echo "this runs only in the test guest: use tests/hosts/systemd" >&2
  exit 2
fi

read -r format hierarchy </job/host
agent=framewarden.service
frames=framewarden-frames.service
rqd=opencue-rqd.service
config=/etc/framewarden/framewarden.toml
state=/var/lib/framewarden
farm=/srv/farm
# The scheduler's own copy, which outlives the package.
head=/srv/head/framewarden
failures=0

## Checking

check() {
  if "${@:2}" >/tmp/said 2>&1; then
    echo "ok    $1"
  else
    echo "FAIL  $1"
    tail -n 30 /tmp/said | sed 's/^/      | /'
    failures=$((failures + 1))
    return 1
  fi
}

eventually() {
  local deadline=$((SECONDS + 80))
  until "$@" >/tmp/tried 2>&1; do
    ((SECONDS < deadline)) || { echo "timed out: $*"; cat /tmp/tried; return 1; }
    sleep 0.3
  done
}

same() { [ "$1" = "$2" ] || { printf 'got:      %s\nexpected: %s\n' "$1" "$2"; return 1; }; }
silent() { same "$("$@" 2>&1 || echo "exit code $?")" ""; }
says() { local said; said=$("${@:2}" 2>&1); echo "$said"; grep -qE -- "$1" <<<"$said"; }
exits() { "${@:2}"; same $? "$1"; }

## Packages

dnf() { command dnf --assumeyes --releasever 8 --noplugins "$@"; }
# Usage: install_package old|new
install_package() { if [ "$format" = deb ]; then dpkg -i "/job/$1.deb"; else dnf install "/job/$1.rpm"; fi; }

## Units

show() { systemctl show --value --property "$2" "$1"; }
both_are() { same "$(systemctl is-active $agent $frames | xargs)" "$1 $1"; }
running_and_enabled() { both_are active && systemctl is-enabled $agent; }
# The guest has no `man` to look the pages up with.
units_verify() { silent systemd-analyze verify --man=no "$1/$agent" "$1/$frames"; }
holders() { show $frames MainPID; pgrep -f '^framewarden-keeper'; }

agent_replaced() {
  [ "$(show $agent MainPID)" != "$1" ] && systemctl is-active $agent
}

# Prints whatever is left of the program, but for the paths given.
leftovers() {
  local path skip=()
  # What the agent sets through systemd ends at the next boot.
  for path in /srv /home /run/systemd/system.control "$@"; do skip+=(-path "$path" -prune -o); done
  find / /run -xdev "${skip[@]}" -iname '*framewarden*' -print
  find /sys/fs/cgroup -name '*framewarden*'
  find /proc/[0-9]*/exe -lname '/usr/*framewarden*' 2>/dev/null
  pgrep -a -u artist
  systemctl list-units --all --no-legend 'framewarden*'
}

# Usage: rqd METHOD   Makes one of OpenCue's calls with an empty request, and prints its status code.
rqd() {
  printf '\0\0\0\0\0' | curl --silent --http2-prior-knowledge --data-binary @- --output /dev/null \
    --dump-header - --header 'content-type: application/grpc' "127.0.0.1:8444/rqd.RqdInterface/$1" |
    sed -n 's/^grpc-status: \([0-9]*\).*/\1/p'
}

answers() { same "$(rqd "$1")" "$2"; }
starts() { journalctl --boot --unit $agent | grep -c 'is listening on'; }
started_since() { [ "$(starts)" -gt "$1" ] && systemctl is-active $agent; }

## Frames

as_artist() {
  setpriv --reuid artist --regid artist --init-groups \
    env HOME=/home/artist XDG_RUNTIME_DIR="/run/user/$(id -u artist)" "$@"
}

start_stub() {
  : >$farm/stub.log
  # Each begins with no jobs, so that none from before a reboot goes on.
  $head stub --state-dir "$(mktemp -d)" >>$farm/stub.log 2>&1 &
  check "the stub listens" eventually grep 'is waiting for' $farm/stub.log
}

# Usage: submit NAME ARGUMENT...
submit() {
  $head submit --json --user artist --cores 0.25 --retries 0 --directory $farm --log-dir $farm \
    --name "$@" >"$farm/$1.json" 2>"$farm/$1.err" &
}

# Usage: start NAME:STATUS...   Each frame writes numbered lines until it is told to finish.
start() {
  local frame
  for frame; do submit "${frame%:*}" -- $farm/frame "${frame%:*}" "${frame#*:}"; done
  for frame; do
    eventually test -s "$farm/${frame%:*}.pid" || { cat "$farm/${frame%:*}.err"; return 1; }
  done
}

pid_of() { cat "$farm/$1.pid"; }
alive() { local name; for name; do kill -0 "$(pid_of "$name")" || return; done; }
finish() { touch "$farm/$1.finish"; }
log_of() { sed -n '1s/.*"log":"\([^"]*\)".*/\1/p' "$farm/$1.json"; }

# Usage: reports NAME STATUS CAUSE, for the first attempt, as the scheduler heard it.
reports() {
  eventually test -s "$farm/$1.json" &&
    says "\"attempt\":1,\"exit_status\":$2,.*\"cause\":\"?$3\"?," cat "$farm/$1.json"
}

# Usage: ends_whole NAME STATUS
ends_whole() {
  finish "$1"
  reports "$1" "$2" null &&
    diff <(seq "$(<"$farm/$1.lines")") <(sed -n 's/^\[[0-9:]*\] line //p' "$(log_of "$1")") &&
    grep -E "^exitStatus +$2\$" "$(log_of "$1")"
}

runs_a_frame() { start "$1:0" && ends_whole "$1" 0; }

in_frames_unit() {
  local controller groups wanted=(0:)
  groups=$(<"/proc/$1/cgroup") || return
  echo "$groups"
  [ "$hierarchy" != v1-only ] || wanted=()
  [ "$hierarchy" = v2 ] || wanted+=(memory name=systemd pids)
  for controller in "${wanted[@]}"; do
    grep -qE "(^|:)$controller:/framewarden.slice/$frames(/|\$)" <<<"$groups" || return
  done
  [[ $groups != *"/$agent"* ]]
}

# Prints the limits on the tasks of a process's cgroup, and of those above it.
task_limits() {
  local root=/sys/fs/cgroup line=0: group
  [ "$hierarchy" = v2 ] || root+=/pids line='[0-9]*:pids'
  group=$(sed -n "s/^$line://p" "/proc/$1/cgroup")
  while [ -n "${group#/}" ]; do
    cat "$root$group/pids.max" 2>/dev/null
    group=${group%/*}
  done | uniq | xargs
}

cpu_weight() { cat "/sys/fs/cgroup$(sed -n 's/^0:://p' "/proc/$1/cgroup")/cpu.weight"; }

kernel_kills() { sed -n 's/^oom_kill //p' /proc/vmstat; }
# Like many a wrapper script, it returns 0 whatever became of the renderer.
hog='dd if=/dev/zero of=/dev/null bs=96M count=1; true'

## The steps

prepare() {
  if [ "$format" = rpm ]; then
    tar --keep-directory-symlink -C / -xf /job/packages.tar && ldconfig
    check "dnf works" dnf install /job/system.rpm
  fi
  useradd --create-home artist
  install -d -o artist $farm ${head%/*}
  cat >$farm/frame <<'FRAME'
#!/usr/bin/perl
my ($name, $status) = @ARGV;
sub note { open my $file, '>', "$name.$_[0]" or die $!; print $file $_[1] }
chdir '/srv/farm' or die $!;
$| = 1;
note pid => $$;
do { print 'line ', ++$lines, "\n"; select undef, undef, undef, 0.2 } until -e "$name.finish";
note lines => $lines;
exit $status;
FRAME
  chmod +x $farm/frame
}

name_the_scheduler() {
  sed -i 's/^#scheduler = .*/scheduler = ["127.0.0.1:8443"]/' $config &&
    systemctl reload $agent && eventually framewarden status
}

installing() {
  check "the package installs" install_package old || return
  check "the agent is enabled, and ready without a scheduler" running_and_enabled || return
  check "it says that it waits for one" eventually says 'waiting for a scheduler' show $agent StatusText
  check "and leaves the port alone" silent ss -Hltn 'sport = 8444'
  check "a scheduler and a reload start it" name_the_scheduler
  first_agent=$(show $agent MainPID)
  first_ping=$(show $agent WatchdogTimestampMonotonic)
  check "systemd-analyze verify has nothing to say" units_verify /usr/lib/systemd/system
  check "the man page and completions are there" ls /usr/share/man/man1/framewarden.1.gz \
    /usr/share/{bash-completion/completions/framewarden,zsh/*/_framewarden} \
    /usr/share/fish/vendor_completions.d/framewarden.fish
  check "the state is private" same "$(stat -c %U:%a $state)" root:700
  check "frames get a memory cgroup" \
    says "\"containment\": \"cgroup-${hierarchy/v1*/(hybrid|v1)}\"" framewarden status --json
  check "doctor fails while the scheduler is away" exits 1 framewarden doctor

  install -o artist /usr/bin/framewarden $head
  start_stub
  check "the stub's frames start" start neighbour:0 restarted:3 unattended:5 upgraded:7 || return
  check "doctor passes" framewarden doctor
}

containing() {
  local pid keeper kills
  pid=$(pid_of neighbour)
  keeper=$(pgrep -of '^framewarden-keeper')
  check "the status line counts them" eventually says '^4 frames running' show $agent StatusText
  check "a frame runs as its user" same "$(stat -c %U "/proc/$pid")" artist
  check "a frame is in the frames' unit" in_frames_unit "$pid"
  check "so is a keeper" in_frames_unit "$keeper"
  check "a frame has its own task limit, and no other" says '^[0-9]{3,5} max$' task_limits "$pid"
  [ "$hierarchy" != v2 ] || check "a frame has the CPU weight of its cores" same "$(cpu_weight "$pid")" 25
  check "a frame has RQD's limit on open files" says 'open files +500000 ' cat "/proc/$pid/limits"
  check "a frame has no protection from the OOM killer" test "$(<"/proc/$pid/oom_score_adj")" -ge 0

  kills=$(kernel_kills)
  submit hog --memory 64M -- "$hog"
  check "a frame over its limit reports 33" reports hog 33 frame_overboard
  [ "$hierarchy" = v2 ] || check "the kernel killed it" test "$(kernel_kills)" -gt "$kills"
  check "its retry passes" eventually grep '"attempt":2,"exit_status":0,' $farm/hog.json
  check "its first log says why" grep 'its limit of 64 MiB' "$(log_of hog).1"
  check "both units stay active" both_are active
  check "its neighbour lives, and ends well" ends_whole neighbour 0
}

reloading() {
  check "another user is refused" says 'may not call' as_artist framewarden undrain
  cp $config /tmp/packaged.toml
  echo 'allow-users = ["artist"]' >>$config
  cp $config /tmp/edited.toml
  check "a good config reloads" systemctl reload $agent
  check "and applies at once" eventually as_artist framewarden undrain

  { cat /tmp/packaged.toml; echo 'no-such-key = 1'; } >$config
  check "a bad config fails the reload" exits 1 systemctl reload $agent
  check "and is logged" eventually says no-such-key journalctl --unit $agent
  check "and the old settings stay" as_artist framewarden undrain
  cp /tmp/edited.toml $config
}

without_root() {
  local manager
  manager=user@$(id -u artist).service
  check "a user's manager starts" systemctl start "$manager" || return
  as_artist timeout 60 framewarden run --json --name own --directory $farm --log-dir $farm \
    --memory 64M -- "$hog" >$farm/own.json 2>$farm/own.err
  check "that user's run gets a cgroup from it" says 'containment: cgroup-v2' cat $farm/own.err
  check "and reports 33" reports own 33 frame_overboard
  # The kernel lets it go an eighth further, which it does if its keeper is slow.
  check "at that limit" says 'held (6[4-9]|7[0-2])|oom_kill rose' cat "$(log_of own)"
  # They are the user's, so no removal of the package would take them.
  check "its records stay in /tmp, for ps and logs" rm -r /tmp/framewarden-run-*
  systemctl stop "$manager"
}

pinged() { [ "$(show $agent WatchdogTimestampMonotonic)" -gt "$first_ping" ]; }

# Usage: survives WHAT COMMAND...   The command must replace the agent and nothing else.
survives() {
  local old before
  old=$(show $agent MainPID) before=$(holders)
  check "$1 succeeds" "${@:2}"
  check "$1 gives a new agent" eventually agent_replaced "$old"
  check "$1 keeps the keepers" same "$(holders)" "$before"
  check "$1 leaves the frames adopted" eventually says 'upgraded\.0001-render +running' framewarden ps --running
}

restarting() {
  check "the agent feeds its watchdog" eventually pinged
  check "one agent has done all this" same "$(show $agent MainPID)" "$first_agent"
  check "three frames have a keeper each" eventually says '^3$' pgrep -cf '^framewarden-keeper'

  survives "a restart" systemctl restart $agent
  survives "SIGKILL" systemctl kill --signal KILL $agent
  check "daemon-reload succeeds" systemctl daemon-reload
  check "a frame is still in the frames' unit" in_frames_unit "$(pid_of restarted)"
  check "it reports its own status, with a whole log" ends_whole restarted 3

  local pid count
  pid=$(show $agent MainPID) count=$(starts)
  # This curl drops an answer that comes after GOAWAY, so tests/opencue checks that one.
  rqd RestartRqdNow >/dev/null
  check "the scheduler's call starts the agent again" eventually started_since "$count"
  check "under the same pid" same "$(show $agent MainPID)" "$pid"

  check "the agent stops" systemctl stop $agent
  check "frames run on without it" alive unattended upgraded
  finish unattended
  check "one ends meanwhile" eventually says '^1$' pgrep -cf '^framewarden-keeper'
  check "the agent starts again" systemctl start $agent
  check "and reports that frame, with a whole log" ends_whole unattended 5

  survives "an upgrade" install_package new
  check "the agent runs the new file" test "/proc/$(show $agent MainPID)/exe" -ef /usr/bin/framewarden
  check "the edited config is kept" cmp /tmp/edited.toml $config
  submit late-hog --memory 64M -- "$hog"
  check "the new agent's limits hold" reports late-hog 33 frame_overboard
  check "the old keeper's frame reports its own status, with a whole log" ends_whole upgraded 7
}

losing_the_anchor() {
  local anchor before
  anchor=$(show $frames MainPID)
  check "the anchor has a name of its own" same "$(<"/proc/$anchor/comm")" fw-anchor
  check "a frame starts beside it" start anchored:0 || return
  check "pkill framewarden would miss it" exits 1 grep -x "$anchor" <(pgrep framewarden)
  check "it is sent SIGHUP" kill -HUP "$anchor"
  check "the frame still ends whole" ends_whole anchored 0
  check "under the same anchor" same "$(show $frames MainPID)" "$anchor"

  check "one more frame starts" start unanchored:0 || return
  before=$(show $agent MainPID)
  kill -KILL "$anchor"
  check "without the anchor it reports 286, for a shutdown" reports unanchored 286 shutdown
  # For the retry.
  finish unanchored
  check "the host was held" eventually grep "takes no frames: $frames has ended" $farm/stub.log
  check "the agent is replaced" eventually agent_replaced "$before"
  check "and brings the frames' unit back" both_are active
  # One retry may be taken just before the hold. It ends like the first.
  check "a retry passes" eventually grep '"exit_status":0,' $farm/unanchored.json
}

stopping() {
  check "another frame starts" start stopped:0 || return
  check "the frames' unit stops" systemctl stop $frames
  check "cleanly, and the agent with it" both_are inactive
  check "the frame is dead" exits 1 alive stopped
  # For the retry.
  finish stopped
  check "starting the agent starts both" systemctl start $agent
  check "the frame reports 286, for a shutdown" reports stopped 286 shutdown
  check "its retry passes" eventually grep '"attempt":2,"exit_status":0,' $farm/stopped.json
}

held_for() { eventually says "the desktop is in use: $1" framewarden status; }
not_held() { eventually says '"holds": \[\]' framewarden status --json; }
# Usage: log_in TYPE COMMAND...   A session with no seat, as from the network.
log_in() {
  systemd-run --uid artist -p PAMName=login -E XDG_SESSION_CLASS=user -E "XDG_SESSION_TYPE=$1" "${@:2}"
}

set_idle_hint() {
  local manager=(busctl call org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager)
  local id path
  read -r id _ < <(loginctl list-sessions --no-legend)
  path=$("${manager[@]}" GetSession s "$id" | cut -d '"' -f 2)
  busctl call org.freedesktop.login1 "$path" org.freedesktop.login1.Session SetIdleHint b "$1"
}

# Plugs a mouse in, and moves it until killed.
mouse() {
  modprobe -a evdev uinput
  # shellcheck disable=SC2016 # The variables are Perl's.
  exec perl -e 'open my $mouse, "+<", "/dev/uinput" or die $!;
    my ($set_type, $set_axis, $create) = (0x40045564, 0x40045566, 0x5501);
    ioctl $mouse, $set_type, 2; ioctl $mouse, $set_axis, 0;
    syswrite $mouse, pack "a1116", "mouse"; ioctl $mouse, $create, 0 or die $!;
    while (syswrite $mouse, pack "(x16 S S l)2", 2, 0, 1, 0, 0, 0) { select undef, undef, undef, 0.2 }'
}

sharing_a_workstation() {
  echo 'nimby-idle = "2s"' >>$config
  check "the idle time is shortened" systemctl reload $agent
  check "the scheduler switches NIMBY on" answers NimbyOn 0
  check "a frame starts while nobody is there" start evicted:0 || return
  mouse &
  check "a new mouse locks the host" held_for 'input on /dev/input/event'
  check "the frame reports 286, for the desktop" reports evicted 286 desktop_in_use
  finish evicted
  kill $!
  check "its retry passes once the host is idle" eventually grep '"attempt":2,"exit_status":0,' $farm/evicted.json

  check "a remote desktop starts" log_in x11 sleep 1000
  check "which locks the host" held_for "artist's desktop"
  check "it tells logind that it is idle" set_idle_hint true
  check "which unlocks the host" not_held
  check "a remote shell starts" log_in tty sh -c 'while echo; do sleep 1; done | script -qc cat /dev/null'
  # The lock is brief, since a terminal's time moves only every 8 s.
  check "its terminal locks the host" eventually says 'in use: artist typed on /dev/pts/' journalctl --unit $agent
  check "the scheduler switches NIMBY off" answers NimbyOff 0
  check "the user logs out" loginctl terminate-user artist
  cp /tmp/edited.toml $config
}

removing_deb() {
  check "the package is removed" dpkg --remove framewarden
  check "which stops both units" both_are inactive
  check "and keeps the config and the state" ls $config $state/history
  check "it installs again" install_package new
  check "which enables and starts the agent" running_and_enabled

  check "a last frame starts" start purged:0
  check "the package is purged under it" dpkg --purge framewarden
  check "no file, process, cgroup or unit is left" eventually silent leftovers
  finish purged
}

removing_rpm() {
  check "rpm has the new package alone" says '^framewarden-[0-9.]*-2\.[a-z0-9_]*$' rpm --query framewarden
  check "and only the config differs from it" same "$(rpm --verify framewarden | awk '{ print $NF }')" $config
  check "a last frame starts" start removed:0
  check "dnf removes the package under it" dnf remove framewarden
  check "which stops both units" both_are inactive
  check "and keeps the edited config and the state" ls $config.rpmsave $state/history
  check "and nothing else" eventually silent leftovers ${config%/*} $state
  finish removed
}

install_rqd() {
  tar -C /srv -xf /job/rqd.tar
  mkdir -p /etc/opencue
  printf '%s\n' '[Override]' OVERRIDE_HOSTNAME=127.0.0.1 OVERRIDE_NIMBY=False OVERRIDE_IS_DESKTOP=False \
    RQD_TAGS=from-rqd '[UseHostEnvVar]' STUDIO >/etc/opencue/studio.conf
  printf '%s\n' '[Service]' 'Environment=PYTHONPATH=/srv/rqd CUEBOT_HOSTNAME=127.0.0.1 STUDIO=north' \
    'ExecStart=/usr/bin/python3 -m rqd --nimbyoff -c /etc/opencue/studio.conf' '[Install]' WantedBy=multi-user.target >/etc/systemd/system/$rqd
  systemctl enable --now $rqd
}

# Usage: start_under_rqd NAME   With RQD's own classes, since the stub launches only on our agent.
start_under_rqd() {
  PYTHONPATH=/srv/rqd python3 - "$1" $farm "$(id -u artist)" <<'LAUNCH' && eventually test -s "$farm/$1.pid"
import sys, grpc
from opencue_proto import rqd_pb2, rqd_pb2_grpc
name, farm, uid = sys.argv[1:]
frame = rqd_pb2.RunFrame(
    resource_id=name, frame_id=name, job_name=name, frame_name="0001-render", num_cores=25,
    user_name="artist", uid=int(uid), log_dir=farm, command=f"{farm}/frame {name} 0")
rqd = rqd_pb2_grpc.RqdInterfaceStub(grpc.insecure_channel("127.0.0.1:8444"))
rqd.LaunchFrame(rqd_pb2.RqdStaticLaunchFrameRequest(run_frame=frame), timeout=60)
LAUNCH
}

listener_is() { says "\"$1\"" ss -Hltnp 'sport = 8444'; }
unit_is() { same "$(show "$1" ActiveState) $(show "$1" UnitFileState)" "$2"; }

# Usage: hands_over COMMAND FRAME [FLAG...]   It must wait for the frame, which must end well.
hands_over() {
  local switch
  framewarden service "$1" "${@:3}" >$farm/switch.log 2>&1 &
  switch=$!
  check "$1 waits for a frame" eventually grep 'waiting for 1 frame' $farm/switch.log
  check "which runs on" alive "$2"
  finish "$2"
  check "and ends with its own status" eventually grep -E '^exitStatus +0$' "$farm/$2.0001-render.rqlog"
  check "$1 then succeeds" wait $switch || cat $farm/switch.log
}

switching() {
  check "a Python RQD is installed" install_rqd
  check "it listens" eventually listener_is python3 || return
  check "the package installs beside it" install_package new
  check "RQD runs a frame" start_under_rqd under-rqd || return
  check "the switch stops, since RQD runs frames as root" says 'FAIL +privileges' framewarden service switch
  check "and leaves RQD as it was" unit_is $rqd "active enabled"
  mv /etc/opencue/studio.conf /tmp
  check "without its config, RQD's defaults are checked" says 'FAIL +privileges' timeout 120 framewarden service switch
  mv /tmp/studio.conf /etc/opencue
  hands_over switch under-rqd --run-as job
  check "RQD is stopped and disabled" unit_is $rqd "inactive disabled"
  check "the agent has its port" listener_is framewarden
  check "and its tags" grep '^tags.*from-rqd' $config
  check "and its flags" grep '^nimby = false.*--nimby' $config
  # shellcheck disable=SC2016 # For the frame's shell.
  submit studio -- '[ "$STUDIO" = north ]'
  check "frames get the variables of RQD's unit" reports studio 0 null

  check "the agent runs a frame" start under-agent:0 || return
  hands_over switch-back under-agent
  check "the agent is stopped and disabled" unit_is $agent "inactive disabled"
  check "RQD is back" unit_is $rqd "active enabled"
  check "with its port" eventually listener_is python3
  systemctl --quiet disable --now $rqd
  check "the package is purged" dpkg --purge framewarden
  check "and nothing is left" eventually silent leftovers
}

without_a_package() {
  check "service install succeeds" $head service install --scheduler 127.0.0.1:8443 || return
  check "the agent is enabled and ready" running_and_enabled
  check "it runs a copy that root owns" same \
    "$(stat -c %U:%a:%n "$(readlink "/proc/$(show $agent MainPID)/exe")")" root:755:/usr/local/bin/framewarden
  check "the config names the scheduler" grep '^scheduler.*127\.0\.0\.1:8443' $config
  check "systemd-analyze verify has nothing to say" units_verify /usr/local/lib/systemd/system
  check "it runs a frame" runs_a_frame unpackaged
  check "service uninstall succeeds" /usr/local/bin/framewarden service uninstall
  check "it keeps the config and the state" ls $config $state/history
  check "and nothing else" eventually silent leftovers ${config%/*} $state
}

# Usage: was_ended NAME CAUSE, by the agent's account, since a reboot ends the stub too.
was_ended() { eventually says "$1\.0001-render +finished .* 286 +$2" framewarden ps --all; }

# Usage: boot_into STEP COMMAND...
boot_into() {
  echo "$1" >/job/resume
  sync
  "${@:2}"
  sleep 120
  echo "FAIL  the guest reboots"
  exit 1
}

rebooting() {
  check "the service installs again" $head service install || exit 1
  check "a desktop session starts" systemd-run --unit desktop --uid artist -p PAMName=login \
    -E XDG_SESSION_TYPE=x11 sleep 1000
  check "logind has it" eventually says artist loginctl list-sessions
  check "a reboot is refused under it" answers RebootNow 9
  check "its user logs out" loginctl terminate-user artist
  check "logind has none" eventually silent loginctl list-sessions --no-legend

  check "a frame starts" start rebooted:0
  # Its retry would otherwise start while the host goes down.
  check "the host drains" framewarden drain "a test"
  boot_into after_the_reboot check "the scheduler may ask for a reboot" answers RebootNow 0
}

# Usage: back_to_work NAME   Starts a stub, and one frame.
back_to_work() {
  start_stub
  check "a frame starts" start "$1:0"
}

after_the_reboot() {
  check "the service starts with the host" eventually running_and_enabled
  check "the scheduler heard 286 before the reboot" reports rebooted 286 shutdown
  check "the drain has lasted" says 'drained: a test' framewarden status
  check "it ends" framewarden undrain
  back_to_work shut-down
  # Stopped gently, `submit` would cancel its frame.
  # shellcheck disable=SC2046 # One word for each job.
  { kill -KILL $(jobs -p); wait; } 2>/dev/null
  boot_into after_the_shutdown systemctl reboot
}

after_the_shutdown() {
  check "a frame that the host's shutdown ended is 286" was_ended shut-down shutdown
  back_to_work crashed
  boot_into after_the_crash sh -c 'echo b >/proc/sysrq-trigger'
}

after_the_crash() {
  check "a frame that a crash ended is 286, and lost" was_ended crashed lost
  back_to_work last
  check "and ends well" ends_whole last 0
  check "the scheduler has every report" eventually says '"undelivered_reports": 0' framewarden status --json
}

step() {
  local before=$failures since=$EPOCHSECONDS
  echo "-- ${1//_/ } (at $SECONDS s)"
  "$1"
  if ((failures > before)); then
    journalctl --no-pager --lines 30 --since "@$since" --unit 'framewarden*' --unit 'opencue*' | sed 's/^/      | /'
  fi
}

cd /
if [ -e /job/resume ]; then
  step "$(</job/resume)"
  exit 0
fi
prepare
step installing
# Without running frames, every later check would only wait out its deadline.
alive neighbour || exit 1
step containing
step reloading
[ "$hierarchy" != v2 ] || step without_root
step restarting
step losing_the_anchor
step stopping
[ "$hierarchy" != v2 ] || step sharing_a_workstation
step "removing_$format"
[ "$format" = deb ] || exit 0
[ "$hierarchy" != v2 ] || step switching
step without_a_package
[ "$hierarchy" != v2 ] || step rebooting
