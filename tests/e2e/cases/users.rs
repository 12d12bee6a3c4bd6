//! Frames run as the job's user, and never as root.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
    os::unix::process::CommandExt,
    path::Path,
    process::Command,
};

use framewarden_proto::rqd::RunFrame;

use super::loki::Loki;
use crate::rig::*;

crate::cases! {
    Everywhere, Root:
        parallel_frames_each_get_their_own_user,
        a_jobs_variables_reach_no_root_process;
    Once, Root:
        an_unknown_user_needs_a_fallback,
        logs_are_made_with_the_users_rights_alone,
        a_log_tree_that_a_root_rqd_made_takes_new_jobs_shots_and_shows,
        no_user_can_remove_or_replace_anothers_log,
        a_job_goes_back_and_forth_between_an_rqd_and_the_agent,
        such_a_tree_may_have_links_and_other_owners,
        such_a_tree_takes_the_lines_that_loki_did_not,
        root_makes_no_log_directory_elsewhere,
        frames_can_have_a_primary_group_in_common,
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

const JOB_ID: &str = "7b0e4f6c-2f0a-4d53-9c53-0d6f1b6e2a11";

/// Root's, and closed to others but for the last part.
fn log_tree_of_an_rqd(root: &Path) {
    let job = root.join(format!("film/old/logs/job--{JOB_ID}"));
    fs::create_dir_all(&job).unwrap();
    fs::set_permissions(job, Permissions::from_mode(0o777)).unwrap();
}

fn frame_logging_below(rig: &Rig, root: &Path, show: &str, shot: &str) -> RunFrame {
    RunFrame {
        log_dir: format!("{}/{show}/{shot}/logs/new--{JOB_ID}", root.display()),
        show: show.into(),
        shot: shot.into(),
        job_name: "new".into(),
        job_id: JOB_ID.into(),
        ..for_user(rig, BOB.name, "true")
    }
}

fn a_log_tree_that_a_root_rqd_made_takes_new_jobs_shots_and_shows(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let root = rig.site.path("shots");
    log_tree_of_an_rqd(&root);
    for (show, shot) in [("film", "old"), ("film", "new"), ("series", "new")] {
        let frame = frame_logging_below(&rig, &root, show, shot);
        assert_eq!(exit(&rig.done(&rig.send(frame.clone()))), (0, 0));
        let log = Path::new(&frame.log_dir).join(format!("new.{}.rqlog", frame.frame_name));
        let rights = log.ancestors().take(4).map(|path| path.metadata().unwrap());
        let rights: Vec<_> = rights.map(|found| (found.uid(), found.mode() & 0o7777)).collect();
        assert_eq!(rights, [(BOB.uid, 0o644), (BOB.uid, 0o1777), (0, 0o755), (0, 0o755)]);
    }
}

fn succeeds_as(uid: u32, text: &str) -> bool {
    Command::new("sh").args(["-c", text]).uid(uid).gid(uid).output().unwrap().status.success()
}

#[track_caller]
fn assert_safe_from(other: &User, log: &Path, root: &Path) {
    for path in log.ancestors().take_while(|path| *path != root).map(Path::display) {
        assert!(!succeeds_as(other.uid, &format!("mv {path} {path}.taken")), "{path} was moved");
    }
    let log = log.display();
    assert!(!succeeds_as(other.uid, &format!("rm -f {log} || echo forged >> {log}")), "{log}");
}

fn no_user_can_remove_or_replace_anothers_log(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let [open, closed] = ["open", "closed"].map(|name| rig.site.path(name));
    fs::create_dir(&open).unwrap();
    fs::set_permissions(&open, Permissions::from_mode(0o1777)).unwrap();
    log_tree_of_an_rqd(&closed);
    for root in [&open, &closed] {
        // The first makes the show's and the shot's folders, which the second shares.
        for (user, other) in [(ALICE, BOB), (BOB, ALICE)] {
            let frame = frame_logging_below(&rig, root, "series", "new");
            let log_dir = frame.log_dir.replace("new--", &format!("{}--", user.name));
            let (job_name, user_name) = (user.name.into(), user.name.into());
            let frame = RunFrame { log_dir, job_name, user_name, ..frame };
            rig.output_of(frame.clone());
            let next = RunFrame {
                frame_name: "next".into(),
                start_time: frame.start_time + 2,
                ..frame.clone()
            };
            rig.output_of(RunFrame { start_time: frame.start_time + 1, ..frame.clone() });
            assert!(succeeds_as(other.uid, &format!("mkfifo {}", rig.log_path(&next).display())));
            rig.output_of(next.clone());
            assert_eq!(rig.log_path(&next).metadata().unwrap().uid(), user.uid);
            assert_safe_from(&other, &rig.log_path(&frame), root);
            assert_safe_from(&other, &rig.log_path(&frame).with_added_extension("1"), root);
        }
    }

    // A folder of any other name is made by its first user, and takes the others' logs too.
    let [first, second] = [ALICE, BOB].map(|user| for_user(&rig, user.name, "true"));
    rig.output_of(first.clone());
    rig.output_of(second);
    assert_safe_from(&BOB, &rig.log_path(&first), Path::new(&first.log_dir));
}

fn a_job_goes_back_and_forth_between_an_rqd_and_the_agent(setup: Setup) {
    const NOBODY: u32 = 65534;
    let rig = Rig::start(setup, &[]);
    let root = rig.site.path("shots");
    log_tree_of_an_rqd(&root);
    // Who has made the job's folder, and as whom the RQD writes: the user, root, or squashed root.
    for (shot, maker, rqd) in [
        ("a", None, BOB.uid),
        ("b", None, 0),
        ("c", Some(BOB.uid), BOB.uid),
        ("d", Some(0), BOB.uid),
        ("e", Some(0), 0),
        ("f", Some(NOBODY), NOBODY),
    ] {
        let frame = frame_logging_below(&rig, &root, "film", shot);
        if maker.is_some() {
            fs::create_dir_all(&frame.log_dir).unwrap();
            fs::set_permissions(&frame.log_dir, Permissions::from_mode(0o777)).unwrap();
            chown(&frame.log_dir, maker, maker).unwrap();
        }
        rig.output_of(frame.clone());
        let log = rig.log_path(&frame);
        let retry = format!("mv {0} {0}.1 && echo of an RQD > {0}", log.display());
        assert!(succeeds_as(rqd, &retry), "the RQD cannot retry in {shot}");

        let retry = rig.send(RunFrame { start_time: frame.start_time + 1, ..frame });
        assert_eq!(exit(&rig.done(&retry)), (0, 0), "{shot}");
        assert_eq!(fs::read_to_string(log.with_added_extension("2")).unwrap(), "of an RQD\n");
        assert_safe_from(&ALICE, &log, &root);
    }
}

fn such_a_tree_may_have_links_and_other_owners(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let [owned, linked, filer] = ["owned", "linked", "filer"].map(|name| rig.site.path(name));
    // A pipeline made the show and the shot, and RQD only the rest.
    log_tree_of_an_rqd(&owned);
    for dir in ["film", "film/old"] {
        chown(owned.join(dir), Some(ALICE.uid), None).unwrap();
    }
    log_tree_of_an_rqd(&filer);
    fs::create_dir(&linked).unwrap();
    symlink(filer.join("film"), linked.join("film")).unwrap();
    for (root, shot) in [(&owned, "old"), (&linked, "old"), (&linked, "new")] {
        let frame = rig.send(frame_logging_below(&rig, root, "film", shot));
        assert_eq!(exit(&rig.done(&frame)), (0, 0), "{}", frame.log_dir);
    }
}

fn such_a_tree_takes_the_lines_that_loki_did_not(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let root = rig.site.path("shots");
    log_tree_of_an_rqd(&root);
    let loki = Loki::start(Some(401));
    let frame = frame_logging_below(&rig, &root, "film", "old");
    let frame = rig.send(RunFrame { loki_url: format!("http://{}", loki.address), ..frame });
    rig.done(&frame);
    let log = Path::new(&frame.log_dir).join(format!("new.{}.rqlog", frame.frame_name));
    assert_has(&fs::read_to_string(log).unwrap(), "RenderQ JobSpec");
}

fn root_makes_no_log_directory_elsewhere(setup: Setup) {
    let rig = Rig::start(setup, &["--hold-after-failed-launches", "0"]);
    let [shots, closed, homes] = ["shots", "closed", "homes"].map(|name| rig.site.path(name));
    log_tree_of_an_rqd(&shots);
    fs::create_dir(&closed).unwrap();
    symlink(&closed, shots.join("film/link")).unwrap();
    let far = rig.site.path("far/away/closed");
    fs::create_dir_all(&far).unwrap();
    symlink(&far, shots.join("link")).unwrap();
    // Root's, but no RQD's.
    fs::create_dir_all(homes.join("app/data/logs")).unwrap();
    // What a user can build in a folder of their own.
    log_tree_of_an_rqd(&homes);
    for dir in ["film", "film/old", "film/old/logs"] {
        chown(homes.join(dir), Some(BOB.uid), None).unwrap();
    }

    let misnamed = shots.join("film/old/logs/chosen").display().to_string();
    for frame in [
        frame_logging_below(&rig, &closed, "film", "old"),
        frame_logging_below(&rig, &shots, "film", "link"),
        frame_logging_below(&rig, &shots, "link", "new"),
        frame_logging_below(&rig, &homes, "app", "data"),
        frame_logging_below(&rig, &shots, "..", "closed"),
        frame_logging_below(&rig, &shots, "film", "../../closed"),
        frame_logging_below(&rig, &homes, "other", "new"),
        RunFrame { log_dir: misnamed, ..frame_logging_below(&rig, &shots, "film", "old") },
    ] {
        assert_not_started(&rig, frame, "Permission denied");
    }
    let count = |dir: &Path| fs::read_dir(dir).unwrap().count();
    assert_eq!(
        [&closed, &far, &homes, &shots.join("film/old/logs")].map(|dir| count(dir)),
        [0, 0, 2, 1]
    );
}

fn frames_can_have_a_primary_group_in_common(setup: Setup) {
    let rig = Rig::start(setup, &["--gid", "61200"]);
    let frame = for_user(&rig, ALICE.name, "id -G");
    assert_eq!(rig.output_of(frame.clone()), [format!("61200 {}", ALICE.uid)]);
    assert_eq!(rig.log_path(&frame).metadata().unwrap().gid(), 61200);
}
