//! A frame's temporary files end with it, and nobody else's do.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use framewarden_proto::rqd::RunFrame;

use crate::rig::*;

crate::cases! {
    Everywhere, Nothing:
        temporary_files_are_gone_after_any_ending;
    Once, Nothing:
        a_tmpdir_leaves_room_for_a_socket,
        a_failure_has_its_crash_reports_in_the_log,
        a_tmpdir_that_was_chosen_is_used_and_left_alone;
    Once, Root:
        removal_follows_no_link_enters_no_mount_and_spares_another_users_folder,
        a_slow_removal_delays_no_report,
        a_disk_that_a_lost_frame_filled_is_emptied_at_the_start,
        a_mount_that_comes_later_reaches_a_running_frame,
        a_frame_can_open_only_the_gpus_that_it_booked;
}

/// Starts a frame that has made a temporary file, and gives the folder that the agent made for it.
fn with_a_file(rig: &Rig, rest: &str) -> (RunFrame, PathBuf) {
    let frame = rig.launch(&format!("mkdir -m 500 $TMPDIR/locked; mktemp; {rest}"));
    let file = PathBuf::from(wait_for("a file", || rig.output(&frame).into_iter().next()));
    let folder = file.ancestors().nth(2).unwrap();
    assert_eq!(folder.parent(), Some(rig.site.dir()));
    (frame, folder.into())
}

#[track_caller]
fn wait_for_removal(folder: &Path) {
    wait_until("the folder to go", || !folder.exists());
}

fn temporary_files_are_gone_after_any_ending(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let (_, exited) = with_a_file(&rig, "exit 0");
    wait_for_removal(&exited);

    let (frame, killed) = with_a_file(&rig, "sleep 600");
    let (orphan, of_dead_keeper) = with_a_file(&rig, "sleep 600");
    rig.killed(&frame, "");
    wait_for_removal(&killed);
    assert!(of_dead_keeper.exists());
    rig.keeper(&orphan).signal(Signal::SIGKILL);
    wait_for_removal(&of_dead_keeper);

    let (_, with_no_agent) = with_a_file(&rig, &await_file("go"));
    let (forgotten, with_no_record) = with_a_file(&rig, "sleep 600");
    let (_, adopted) = with_a_file(&rig, "sleep 600");
    let (keeper, record) = (rig.keeper(&forgotten), rig.record(&forgotten));
    rig.crash();
    rig.site.touch("go");
    wait_for_removal(&with_no_agent);
    keeper.signal(Signal::SIGKILL);
    fs::remove_dir_all(record).unwrap();
    rig.restart();
    wait_for_removal(&with_no_record);
    assert!(adopted.exists());
}

fn a_tmpdir_leaves_room_for_a_socket(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let temp_dir = rig.output_of(rig.frame("echo $TMPDIR")).concat();
    let added = temp_dir.strip_prefix(rig.site.dir().to_str().unwrap()).unwrap();
    assert_eq!(added.len(), 13, "{temp_dir}");
}

fn a_failure_has_its_crash_reports_in_the_log(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    fs::write(rig.site.path("secret"), "of-another-file").unwrap();
    let leave = "cd $TMPDIR; mkdir app; printf 'at main\\033[2J\\n' > app/scene.crash.txt; \
                 seq 100000 > long.log; ln -s $OLDPWD/secret link.crash; echo in-$((1+1))-no-report > key";
    let (crashed, folder) = with_a_file(&rig, &format!("{leave}; kill -SEGV $$"));
    let passed = rig.launch(leave);
    assert_eq!((exit(&rig.done(&crashed)), exit(&rig.done(&passed))), ((1, 11), (0, 0)));
    wait_for_removal(&folder);

    let log = rig.log(&crashed);
    for part in ["$TMPDIR/app/scene.crash.txt\n| at main", "\n| 1\n", "left out", "\n| 100000\n"] {
        assert_has(&log, part);
    }
    let is_absent = |part: &&str| !log.contains(part);
    assert!(log.len() < 40_000 && ["\x1b", "of-another-file", "in-2-no"].iter().all(is_absent));
    assert!(!rig.log(&passed).contains("crashReport"));
}

fn a_tmpdir_that_was_chosen_is_used_and_left_alone(setup: Setup) {
    let rig = Rig::start(setup, &["--pass-env", "*"]);
    let mut frame = rig.frame("mktemp");
    frame.environment.insert("TMPDIR".into(), rig.site.dir().display().to_string());
    let kept = PathBuf::from(&rig.output_of(frame)[0]);
    // The agent's own is not passed on.
    wait_for_removal(&with_a_file(&rig, "true").1);
    assert!(kept.exists() && kept.parent() == Some(rig.site.dir()));

    let rig = Rig::start(setup, &["--private-tmp", "false"]);
    assert_eq!(rig.output_of(rig.frame("echo [$TMPDIR]")), ["[]"]);
}

/// Runs shell text among the agent's mounts.
pub(super) fn beside_agent(rig: &Rig, text: &str) -> String {
    let mut shell = Command::new("nsenter");
    shell.args([
        "--mount",
        "--ipc",
        "--wd",
        "--target",
        &rig.agent.pid().to_string(),
        "sh",
        "-ec",
        text,
    ]);
    let said = Finished::from(shell.output().unwrap());
    assert_eq!(said.code, Some(0), "{said:?}");
    said.out
}

/// An agent on a host of its own, as systemd sets one up: every mount is shared. `prepare` runs first.
pub(super) fn on_own_host(setup: Setup, flags: &[&str], prepare: &str) -> Rig {
    let text = format!(
        "mount -t tmpfs tmp /tmp && mount -t tmpfs shm /dev/shm && {prepare} && \
         mount --make-rshared / && exec \"$@\""
    );
    // A cap below the machine's memory keeps other cases out of what is available.
    Rig::started_by(Site::capped(setup, 600), flags, |site, args| {
        site.wrapped(&["unshare", "--ipc", "sh", "-c", &text, "sh"], args)
    })
}

fn removal_follows_no_link_enters_no_mount_and_spares_another_users_folder(setup: Setup) {
    let mut rig = on_own_host(setup, &[], "mkdir -m 777 precious && touch precious/file");
    let text = "ln -s $PWD/precious $TMPDIR/link; mkdir $TMPDIR/share; sleep 600";
    let (frame, folder) = with_a_file(&rig, text);
    wait_until("its folders", || rig.sleepers() == 1);
    let (covered, covered_folder) = with_a_file(&rig, "sleep 600");
    for place in [folder.join("t/share"), covered_folder] {
        beside_agent(&rig, &format!("mount --bind precious {}", place.display()));
    }
    beside_agent(&rig, "chown 0 precious");
    let name = fs::read_to_string(folder.join("attempt")).unwrap();
    for frame in [frame, covered] {
        rig.killed(&frame, "");
    }
    wait_until("both warnings", || rig.agent.log().matches("cannot remove the temp").count() == 2);
    assert_eq!(fs::read_dir(folder.join("t")).unwrap().count(), 1);

    // It claims to be one of the agent's own.
    let impostor = rig.site.path("fw00000000");
    as_user(&BOB, || {
        fs::create_dir(&impostor).and_then(|()| fs::write(impostor.join("attempt"), &name))
    })
    .unwrap();
    rig.crash_and_restart();
    wait_for_removal(&folder);
    rig.agent.wait_to_say("another user made it");
    assert!(impostor.exists() && rig.site.path("precious/file").exists());
}

fn a_slow_removal_delays_no_report(setup: Setup) {
    let site = Site::new(setup);
    let disk = Disk::freezable(&site, "temp");
    let rig = Rig::at(site, &["--temp-dir", disk.path.to_str().unwrap()]);
    let frame = rig.sleeping("touch $TMPDIR/file; sleep 600");
    let folders = || {
        fs::read_dir(&disk.path)
            .unwrap()
            .flatten()
            .filter(|f| f.file_name() != "lost+found")
            .count()
    };
    disk.freeze();
    assert_eq!((exit(&rig.killed(&frame, "")), folders()), ((1, 9), 1));
    disk.thaw();
    wait_until("the folder to go", || folders() == 0);
}

fn a_disk_that_a_lost_frame_filled_is_emptied_at_the_start(setup: Setup) {
    let site = Site::new(setup);
    let disk = Disk::of_few_files(&site, "temp");
    let mut rig = Rig::at(site, &["--temp-dir", disk.path.to_str().unwrap()]);
    let frame = rig.sleeping("while mktemp; do :; done; sleep 600");
    let keeper = rig.keeper(&frame);
    rig.crash();
    keeper.signal(Signal::SIGKILL);
    rig.restart();
    wait_until("the files to go", || fs::read_dir(&disk.path).unwrap().count() == 0);
    assert!(Path::new(&rig.output_of(rig.frame("mktemp"))[0]).starts_with(&disk.path));
}

/// This is what an automounter does, from the host's namespace.
fn a_mount_that_comes_later_reaches_a_running_frame(setup: Setup) {
    let rig = on_own_host(setup, &[], "mkdir show");
    let frame = rig.sleeping(&format!("sleep 600 & {}", await_file("show/asset")));
    beside_agent(&rig, "mount -t tmpfs show show; touch show/asset");
    assert_eq!(exit(&rig.done(&frame)), (0, 0));
}

fn a_frame_can_open_only_the_gpus_that_it_booked(setup: Setup) {
    // The stand-in's GPUs 0 and 2 are the devices 7 and 5. Each is /dev/null by another name.
    const DEVICES: &str = "mount -t tmpfs dev /dev && mkdir /dev/shm && \
        for name in null nvidiactl nvidia5 nvidia6 nvidia7; do mknod -m 666 /dev/$name c 1 3; done";
    const OPENS: &str =
        "echo $(cd /dev; for name in nvidia*; do cat $name 2>/dev/null && echo $name; done)";
    const ALL: &str = "nvidia5 nvidia6 nvidia7 nvidiactl";
    let start = |flags: &[&str]| {
        let text =
            format!("{DEVICES} && mount --make-rshared / && LD_LIBRARY_PATH=$PWD exec \"$@\"");
        Rig::started_by(super::gpus::site_with_driver(setup), flags, |site, args| {
            site.wrapped(&["sh", "-c", &text, "sh"], args)
        })
    };
    let opened = |rig: &Rig, num_gpus| {
        let frame = rig.send(RunFrame { num_gpus, ..rig.frame(&format!("{OPENS}; sleep 600")) });
        wait_for("its devices", || rig.output(&frame).pop())
    };

    let rig = start(&["--run-as", "agent", "--confine-gpus", "true"]);
    assert_eq!(
        [1, 1, 0].map(|gpus| opened(&rig, gpus)),
        ["nvidia7 nvidiactl", "nvidia5 nvidiactl", ALL]
    );
    assert_eq!(beside_agent(&rig, OPENS).trim(), ALL);
    assert_eq!(opened(&start(&[]), 1), ALL);
}
