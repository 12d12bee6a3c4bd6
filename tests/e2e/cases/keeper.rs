//! A keeper that fails, what it makes, and what the agent must not wait for on its behalf.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Command,
    thread,
};

use framewarden_proto::v1;

use super::{ENFORCE, OVERBOARD, TIMED_OUT, recovery::edit};
use crate::rig::*;

crate::cases! {
    Everywhere, Cgroups:
        a_frames_cgroup_is_closed_to_others_under_any_log_umask;
    Once, Nothing:
        a_read_error_fails_the_start_and_costs_no_frame,
        a_keepers_own_error_is_the_evidence,
        a_keeper_that_is_stopped_in_the_grace_period_does_not_save_its_tree;
    Once, Cgroups:
        a_waiting_frame_starts_in_the_cgroups_of_the_agent_that_starts_it;
    Once, Root:
        a_boot_id_that_cannot_be_read_is_no_reboot,
        clean_up_does_not_wait_for_a_stranger_whose_environment_cannot_be_read,
        kills_wait_for_a_hung_state_disk_side_by_side;
}

fn a_frames_cgroup_is_closed_to_others_under_any_log_umask(setup: Setup) {
    let rig = Rig::start(setup, &["--log-umask", "000"]);
    let frames: Vec<_> = (0..12).map(|_| rig.sleeping("sleep 600")).collect();
    let cgroups = rig.site.frame_cgroups();
    assert_eq!(cgroups.len() >= frames.len(), setup.backend != Backend::ProcessGroup);
    for cgroup in cgroups {
        assert_eq!(cgroup.metadata().unwrap().permissions().mode() & 0o777, 0o755, "{cgroup:?}");
    }
}

fn a_read_error_fails_the_start_and_costs_no_frame(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let frame = rig.sleeping(&format!("sleep 600 & {}; kill $!; exit 7", await_file("go")));
    let records = [rig.record(&frame).join("order.json"), rig.agent.state.join("host.json")];
    rig.crash();

    for record in records {
        let _ = fs::rename(&record, rig.site.path("saved"));
        // A regular file of the agent's own, whose first read fails with EIO.
        symlink("/proc/self/mem", &record).unwrap();
        assert_start_fails(&rig, rig.site.command(&rig.agent.args()), &record);
        fs::remove_file(&record).unwrap();
        let _ = fs::rename(rig.site.path("saved"), &record);
    }

    rig.restart();
    rig.site.touch("go");
    assert_eq!(exit(&rig.done(&frame)), (7, 0));
}

fn a_boot_id_that_cannot_be_read_is_no_reboot(setup: Setup) {
    const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
    let (mut rig, waiting) = with_waiting_frame(setup, "exit 7");
    rig.crash();
    // The agent takes the shell's place, and its first read of this fails with EIO.
    let text = format!("mount --bind /proc/$$/mem {BOOT_ID} && exec \"$@\"");
    let wrapper = ["unshare", "--mount", "sh", "-c", &text, "sh"];
    assert_start_fails(&rig, rig.site.wrapped(&wrapper, &rig.agent.args()), BOOT_ID.as_ref());

    rig.restart();
    rig.site.touch("go");
    assert_eq!(exit(&rig.done(&waiting)), (7, 0));
}

#[track_caller]
fn assert_start_fails(rig: &Rig, mut agent: Command, unreadable: &Path) {
    let mut agent = agent.stderr(fs::File::create(rig.site.path("said")).unwrap()).spawn().unwrap();
    wait_until("the start to fail", || {
        assert!(!rig.site.read("said").contains("listening"), "{}", rig.site.read("said"));
        agent.try_wait().unwrap().is_some()
    });
    assert_has(&rig.site.read("said"), &format!("{}: Input/output error", unreadable.display()));
}

/// A rig whose one start-up slot is taken until the file `go` exists, and a frame that waits for it.
fn with_waiting_frame(setup: Setup, command: &str) -> (Rig, framewarden_proto::rqd::RunFrame) {
    let flags = ["--max-starting", "1", "--prolog", &await_file("go")];
    let rig = Rig::start(setup, &[&flags, ENFORCE].concat());
    rig.launch("true");
    let waiting = rig.launch(command);
    assert_eq!(rig.client.state(&waiting), v1::FrameState::Waiting);
    (rig, waiting)
}

fn a_keepers_own_error_is_the_evidence(setup: Setup) {
    let (rig, frame) = with_waiting_frame(setup, "true");
    // Only a keeper reads this part again.
    edit(&rig.record(&frame).join("order.json"), |order| order["label"] = "nonsense".into());
    rig.site.touch("go");
    let report = rig.done(&frame);
    assert_eq!(exit(&report), (256, 0));
    assert_has(attribute(&report, "evidence"), "order.json is damaged: unknown variant `nonsense`");
}

fn a_keeper_that_is_stopped_in_the_grace_period_does_not_save_its_tree(setup: Setup) {
    let rig = Rig::start(setup, &["--kill-grace", "1h"]);
    let frame = rig.sleeping("trap 'echo got TERM' TERM; while :; do sleep 600 & wait; done");
    rig.client.kill(&frame, TIMED_OUT).unwrap();
    rig.wait_for_output(&frame, "got TERM");
    rig.keeper(&frame).signal(Signal::SIGSTOP);
    // A memory kill ends the grace period.
    let report = rig.killed(&frame, OVERBOARD);
    assert_eq!((attribute(&report, "cause"), rig.sleepers()), ("frame_timed_out", 0));
}

fn a_waiting_frame_starts_in_the_cgroups_of_the_agent_that_starts_it(setup: Setup) {
    let (mut rig, frame) = with_waiting_frame(setup, "cat /proc/self/cgroup");
    let record = rig.record(&frame).join("order.json");
    rig.crash();
    // As if the first agent had run in a scope that went with it.
    let mut text = fs::read_to_string(&record).unwrap();
    for (_, own) in rig.site.sandbox.as_ref().unwrap().hierarchies() {
        let own = own.display();
        text = text.replace(&format!("\"{own}\""), &format!("\"{own}/gone.scope\""));
    }
    assert_has(&text, "gone.scope");
    fs::write(&record, text).unwrap();

    rig.restart();
    rig.site.touch("go");
    assert_eq!(exit(&rig.done(&frame)), (0, 0));
    let cgroups = rig.output(&frame).join("\n");
    assert!(cgroups.contains("/framewarden-") && !cgroups.contains("gone.scope"), "{cgroups}");
    rig.site.wait_for_no_cgroups();
}

fn clean_up_does_not_wait_for_a_stranger_whose_environment_cannot_be_read(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let mut stranger = rig.site.outsider("exec sleep 601");
    let frame = rig.sleeping("sleep 600");
    // In the agent's own mounts, a FIFO stands in for the file of a process that hangs on a share.
    let hang = format!("mkfifo hang && mount --bind hang /proc/{}/environ", stranger.id());
    let mut mount = std::process::Command::new("nsenter");
    mount.args(["--mount", "--wd", "--target", &rig.agent.pid().to_string(), "sh", "-c", &hang]);
    assert!(mount.status().unwrap().success());

    rig.keeper(&frame).signal(Signal::SIGKILL);
    assert_eq!(exit(&rig.done(&frame)), (286, 0));
    assert_eq!((rig.sleepers(), stranger.try_wait().unwrap()), (0, None));
    stranger.kill().unwrap();
    stranger.wait().unwrap();
}

fn kills_wait_for_a_hung_state_disk_side_by_side(setup: Setup) {
    const FRAMES: usize = 8;
    let site = Site::new(setup);
    let disk = Disk::freezable(&site, "state");
    let rig = Rig::at(site, &[]);
    let frames: Vec<_> = (0..FRAMES).map(|_| rig.sleeping("sleep 600")).collect();
    let threads_in_a_write = || {
        let threads = fs::read_dir(format!("/proc/{}/task", rig.agent.pid())).unwrap().flatten();
        let states =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
        states.filter(|state| state.contains(") D ")).count()
    };

    disk.freeze();
    let at_first_death = thread::scope(|scope| {
        let keep_none = v1::ReconcileRequest { fence: u64::MAX, ..Default::default() };
        scope.spawn(|| block_on(rig.client.api().reconcile(keep_none)).unwrap());
        wait_until("the first death", || rig.sleepers() < FRAMES);
        let count = threads_in_a_write();
        wait_until("the last death", || rig.sleepers() == 0);
        disk.thaw();
        count
    });
    assert!(at_first_death >= FRAMES, "only {at_first_death} causes were being written");
    for frame in &frames {
        assert_eq!(attribute(&rig.done(frame), "cause"), "frame_verification_failure");
    }
}
