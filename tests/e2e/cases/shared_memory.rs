//! Frames use the host's shared memory. What one leaves there ends with it, and nobody else's does.

use framewarden_proto::rqd::RunFrame;

use super::private_files::{beside_agent, on_own_host};
use crate::rig::*;

crate::cases! {
    Once, Cgroups:
        what_people_keep_or_name_there_works_and_stays,
        what_a_frame_leaves_there_unasked_ends_with_it,
        a_kill_for_memory_frees_all_that_the_frame_made_and_nothing_else,
        run_hides_and_removes_nothing;
    Once, Root:
        a_private_one_has_the_hosts_limits_and_its_files_are_named;
}

/// Podman keeps its locks there.
const FILES: &str = "cd /dev/shm; echo $(find . -type f ! -name 'libpod*' | cut -c3- | sort)";
const SEGMENTS: &str = "sed 1d /proc/sysvipc/shm | wc -l";
/// A path that the command does not mention, as when a library or a scene file chooses it.
const HIDDEN: &str = "d=/dev/sh; d=${d}m";
const MAKE_SEGMENT: &str = "perl -e 'shmwrite shmget(0, 1 << 20, 0600), \"x\", 1 << 19, 1 or die'";

fn on_host(rig: &Rig, text: &str) -> String {
    beside_agent(rig, text).trim().into()
}

fn notes(rig: &Rig, frame: &RunFrame) -> String {
    rig.done(frame);
    rig.client.own_frame(frame).outcome.unwrap().notes.concat()
}

fn what_people_keep_or_name_there_works_and_stays(setup: Setup) {
    let prepare = "echo kept > /dev/shm/cache && mkdir -m 777 /dev/shm/mine && ipcmk -M 1M";
    let rig = on_own_host(setup, &[], prepare);
    assert_eq!(rig.output_of(rig.frame(&format!("cat /dev/shm/cache; {SEGMENTS}"))), ["kept", "1"]);
    let texts = [
        "echo a > /dev/shm/named",
        "for n in 1 2; do echo a > /dev/shm/part_$n; done",
        &format!(
            "{HIDDEN}; echo a > $d/mine/new; echo a > $d/image.png; mkdir $d/new; echo a > $d/new/f"
        ),
    ];
    for text in texts {
        let frame = rig.launch(text);
        assert_eq!((exit(&rig.done(&frame)), notes(&rig, &frame)), ((0, 0), String::new()));
    }
    assert_eq!(on_host(&rig, FILES), "cache image.png mine/new named new/f part_1 part_2");
    assert_eq!(on_host(&rig, SEGMENTS), "1");
}

fn what_a_frame_leaves_there_unasked_ends_with_it(setup: Setup) {
    let rig = on_own_host(setup, &[], "true");
    let leave = |name: &str| format!("{HIDDEN}; fallocate -l 1M $d/{name}; {MAKE_SEGMENT}");
    let [killed, orphan] =
        ["killed", "orphan"].map(|name| rig.sleeping(&format!("{}; sleep 600", leave(name))));
    let exited = rig.launch(&leave("exited"));
    assert_has(&notes(&rig, &exited), "was removed: /dev/shm/exited (1 MiB), segment");
    assert_has(&rig.log(&exited), "/dev/shm/exited");
    assert_eq!([FILES, SEGMENTS].map(|text| on_host(&rig, text)), ["killed orphan", "2"]);

    rig.killed(&killed, "");
    rig.keeper(&orphan).signal(Signal::SIGKILL);
    assert_has(&notes(&rig, &orphan), "/dev/shm/orphan");
    assert_eq!([FILES, SEGMENTS].map(|text| on_host(&rig, text)), ["", "0"]);
}

fn a_kill_for_memory_frees_all_that_the_frame_made_and_nothing_else(setup: Setup) {
    let rig = on_own_host(setup, super::ENFORCE, "true");
    let make = "(cd /dev/shm; mkdir out; echo a > lent; echo a > out/own.exr); sleep 600 &";
    let text = format!("{make} {}; cat /dev/zero > /dev/shm/hog.bin", await_file("grow"));
    let hog = rig.send(rig.site.frame(&text, 32));
    wait_until("its files", || rig.sleepers() == 1);
    rig.output_of(rig.frame("echo a > /dev/shm/out/neighbours.exr"));
    rig.sleeping("sleep 600 < /dev/shm/lent");
    on_host(&rig, "echo a > /dev/shm/late");

    rig.site.touch("grow");
    assert_eq!(attribute(&rig.done(&hog), "cause"), "frame_overboard");
    assert_has(&notes(&rig, &hog), "/dev/shm/hog.bin");
    assert_eq!(on_host(&rig, FILES), "late lent out/neighbours.exr");
}

/// The shell stays in the cgroup, so on v2 `run` can have none of its own.
fn run_hides_and_removes_nothing(setup: Setup) {
    let text = format!(
        "mount -t tmpfs shm /dev/shm; mkdir /dev/shm/mine; echo a > /dev/shm/cache; \
         FRAMEWARDEN_CONTAINMENT=auto TMPDIR=/dev/shm/mine \"$@\" && {{ {FILES}; }}"
    );
    let command = format!("{HIDDEN}; mktemp && cp $d/cache $d/copy");
    let site = Site::new(setup);
    let said = site.wrapped(&["sh", "-c", &text, "sh"], &["run", "--", &command]).output();
    let said = Finished::from(said.unwrap());
    // `run` keeps its records there, for `ps` and `logs`.
    let is_record = |file: &&str| file.contains("/framewarden-run-") && !file.contains("/tmp.");
    let files = said.out.lines().last().unwrap().split(' ').filter(|file| !is_record(file));
    assert_eq!(Vec::from_iter(files), ["cache", "copy"], "{said:?}");
}

fn a_private_one_has_the_hosts_limits_and_its_files_are_named(setup: Setup) {
    const LIMITS: &str = "cd /proc/sys; echo $(cat kernel/shmmni kernel/sem fs/mqueue/msg_max)";
    let tune = "echo a > /dev/shm/hosts && ipcmk -M 1M && echo 16384 > /proc/sys/kernel/shmmni && \
                echo 250 64000 100 512 > /proc/sys/kernel/sem && echo 99 > /proc/sys/fs/mqueue/msg_max";
    for (setting, seen) in [("auto", ["hosts", "1"]), ("private", ["", "0"])] {
        let rig = on_own_host(setup, &["--shared-memory", setting], tune);
        let output = rig.output_of(rig.frame(&format!("{LIMITS}; {FILES}; {SEGMENTS}")));
        assert_eq!(output, ["16384 250 64000 100 512 99", seen[0], seen[1]]);
        if setting == "private" {
            let frame = rig.launch("echo a > /dev/shm/image.png");
            assert_has(&notes(&rig, &frame), "private, and these ended with it: image.png");
        }
    }
}
