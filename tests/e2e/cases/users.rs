//! Frames run as the job's user, and never as root.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
};

use framewarden_proto::rqd::RunFrame;

use crate::rig::*;

crate::cases! {
    Everywhere, Root:
        parallel_frames_each_get_their_own_user,
        a_jobs_variables_reach_no_root_process;
    Once, Root:
        an_unknown_user_needs_a_fallback,
        logs_are_made_with_the_users_rights_alone,
        a_frame_cannot_signal_its_keeper,
        an_unprivileged_agent_runs_only_its_own_users_jobs;
}

fn for_user(rig: &Rig, user: &str, command: &str) -> RunFrame {
    RunFrame { user_name: user.into(), ..rig.frame(command) }
}

#[track_caller]
fn assert_not_started(rig: &Rig, frame: RunFrame, why: &str) {
    let report = rig.done(&rig.send(frame));
    assert_eq!(exit(&report), (256, 0));
    assert_has(attribute(&report, "evidence"), why);
}

fn parallel_frames_each_get_their_own_user(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let command = "echo $(grep -E '^(Uid|Gid|Groups|CapPrm)' /proc/self/status) $USER $HOME";
    let users = [(ALICE, String::new()), (BOB, format!(" {}", LIGHTING.1))];
    let launches = users
        .iter()
        .cycle()
        .take(20)
        .map(|user| (user, rig.send(for_user(&rig, user.0.name, command))));
    for ((user, extra), frame) in launches.collect::<Vec<_>>() {
        rig.done(&frame);
        let (id, name) = (user.uid, user.name);
        let expected = format!(
            "Uid: {id} {id} {id} {id} Gid: {id} {id} {id} {id} Groups: {id}{extra} CapPrm: 0000000000000000 {name} /home/{name}"
        );
        assert_eq!(rig.output(&frame), [expected]);
        assert_eq!(rig.log_path(&frame).metadata().unwrap().uid(), id);
    }
    assert_not_started(&rig, for_user(&rig, "root", command), "is root");
}

fn a_jobs_variables_reach_no_root_process(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let mut frame = rig.frame("sleep 600");
    frame.environment.insert("LD_PRELOAD".into(), "/from/the/job.so".into());
    rig.send(frame);
    wait_until("the sleeper", || rig.sleepers() == 1);
    assert_eq!(rig.site.keepers().len(), 1);
    for process in rig.site.processes() {
        let is_root = process.read("status").contains("\nUid:\t0");
        assert_eq!(process.read("environ").contains("/from/the/job.so"), !is_root, "{process:?}");
    }
}

fn an_unknown_user_needs_a_fallback(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    assert_not_started(&rig, for_user(&rig, "stranger", "true"), "no user \"stranger\"");
    assert_not_started(&rig, for_user(&rig, "", "true"), "no user \"\"");

    let rig = Rig::start(setup, &["--fallback-user", BOB.name]);
    assert_eq!(rig.output_of(for_user(&rig, "stranger", "id -un")), [BOB.name]);
    assert_not_started(&rig, for_user(&rig, "root", "true"), "is root");
}

fn logs_are_made_with_the_users_rights_alone(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame_in = |name: &str, owner: (u32, u32), mode| {
        let dir = rig.site.path(name);
        fs::create_dir(&dir).unwrap();
        chown(&dir, Some(owner.0), Some(owner.1)).unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(mode)).unwrap();
        RunFrame {
            log_dir: dir.join("logs").display().to_string(),
            ..for_user(&rig, BOB.name, "true")
        }
    };
    for frame in [frame_in("own", (BOB.uid, 0), 0o700), frame_in("team", (0, LIGHTING.1), 0o770)] {
        rig.output_of(frame.clone());
        assert_eq!(fs::metadata(frame.log_dir).unwrap().uid(), BOB.uid);
    }
    assert_not_started(&rig, frame_in("roots", (0, 0), 0o775), "(uid 61002): Permission denied");

    // Nor is an old log moved with root's rights.
    let frame = frame_in("guarded", (0, 0), 0o755);
    fs::create_dir(&frame.log_dir).unwrap();
    fs::write(rig.log_path(&frame), "root's").unwrap();
    assert_not_started(&rig, frame.clone(), "Permission denied");
    assert_eq!(rig.log(&frame), "root's");
}

fn a_frame_cannot_signal_its_keeper(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let command = "for thread in $(ls /proc/$PPID/task); do kill -0 $thread 2>/dev/null && echo could || echo no; done";
    let output = rig.output_of(rig.frame(command));
    assert!(output.len() > 1 && output.iter().all(|line| line == "no"), "{output:?}");
}

fn an_unprivileged_agent_runs_only_its_own_users_jobs(setup: Setup) {
    let rig = Rig::start(Setup { who: Who::User, ..setup }, &["--run-as", "job"]);
    assert_eq!(rig.output_of(for_user(&rig, ALICE.name, "id -un")), [ALICE.name]);
    assert_not_started(&rig, for_user(&rig, BOB.name, "true"), "cannot become");
}
