//! State directories that earlier versions wrote, which every later one must open.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use framewarden_proto::{
    rqd::RunFrame,
    v1::{DrainRequest, FrameState, HoldKind},
};
use nix::sys::signal::Signal;

use super::{TIMED_OUT, recovery::edit};
use crate::rig::*;

crate::cases! {
    Once, Nothing:
        every_stored_state_comes_back_whole,
        this_versions_state_comes_back_whole;
}

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/state");
/// What a fixture has in place of the folder and the boot that it was written in.
const FOLDER: &str = "/srv/farm";
const BOOT: &str = "00000000-0000-0000-0000-000000000000";
/// No process has it.
const PID: u32 = 1 << 22;
const DRAIN: &str = "a fan is being replaced";

/// One frame in each state, by name.
const FRAMES: [(&str, i32, &str); 6] = [
    ("archived", 100, "exit 3"),
    ("unreported", 100, "exit 7"),
    ("running", 100, "sleep 600"),
    ("killed", 100, "trap '' TERM; sleep 600"),
    ("housekeeping", 200, "exit 4"),
    ("waiting", 200, "echo $SHOT_NOTE >> runs; exit 5"),
];

fn frames(site: &Site) -> [RunFrame; 6] {
    let mut number = 0;
    FRAMES.map(|(name, num_cores, command)| {
        number += 1;
        let mut frame = RunFrame {
            resource_id: format!("resource-{number}"),
            frame_id: format!("frame-{number}"),
            start_time: 1_700_000_000_000 + number,
            frame_name: name.into(),
            num_cores,
            ..site.frame(command, 512)
        };
        frame.environment.insert("SHOT_NOTE".into(), "kept".into());
        frame
    })
}

/// Housekeeping ends at once, but for the frame of that name it waits for the file `go`.
fn start(site: Site) -> Rig {
    let housekeeping = format!(
        "cd {}; echo $FRAMEWARDEN_FRAME_NAME >> cleaned; [ $FRAMEWARDEN_FRAME_NAME != housekeeping ] || {}",
        site.dir().display(),
        await_file("go")
    );
    let flags = ["--cores", "4", "--kill-grace", "1h", "--hostname", "render-01"];
    Rig::started_by(
        site,
        &[&flags[..], &["--housekeeping", &housekeeping]].concat(),
        |site, args| {
            let mut command = site.command(args);
            command.env("PATH", "/usr/bin:/bin").env("TZ", "UTC");
            command
        },
    )
}

/// Without cgroups or other users, whose names would tie a fixture to its host.
fn plain_site() -> Site {
    Site::new(Setup { backend: Backend::ProcessGroup, who: Who::User })
}

fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().trim().into()
}

/// The records below `folder`, relative to it.
fn records(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().flatten();
    let found = entries.flat_map(|entry| match PathBuf::from(entry.file_name()) {
        name if entry.path().is_dir() => {
            records(&entry.path()).iter().map(|record| name.join(record)).collect()
        }
        name if name.extension().is_some_and(|end| end == "json") => vec![name],
        _ => Vec::new(),
    });
    found.collect()
}

fn copy_records(from: &Path, to: &Path, replacements: [(&str, &str); 2]) {
    for record in records(from) {
        let text = fs::read_to_string(from.join(&record)).unwrap();
        let text = replacements.iter().fold(text, |text, (old, new)| text.replace(old, new));
        fs::create_dir_all(to.join(&record).parent().unwrap()).unwrap();
        fs::write(to.join(record), text).unwrap();
    }
}

/// Has the binary under test write a fixture.
fn write(fixture: &Path) {
    let mut rig = start(plain_site());
    let [archived, unreported, running, killed, housekeeping, waiting] = frames(&rig.site);
    rig.scheduler.heard().refuse.push(unreported.start_time);
    for frame in [archived, unreported] {
        let frame = rig.send(frame);
        wait_until("a frame to finish", || rig.client.state(&frame) == FrameState::Finished);
    }
    let [_, killed, housekeeping] = [running, killed, housekeeping].map(|frame| rig.send(frame));
    wait_until("two sleepers", || rig.sleepers() == 2);
    rig.client.kill(&killed, TIMED_OUT).unwrap();
    rig.wait_until_settled(&housekeeping);
    assert_eq!(rig.client.state(&rig.send(waiting)), FrameState::Waiting);
    block_on(rig.client.api().drain(DrainRequest { reason: DRAIN.into() })).unwrap();
    let (note, state) = (rig.record(&housekeeping).join("note.json"), rig.agent.state.clone());
    wait_until("the records to settle", || {
        let on_shelf = |shelf| fs::read_dir(state.join(shelf)).unwrap().count();
        (on_shelf("attempts"), on_shelf("history")) == (6, 1)
            && fs::read_to_string(&note).unwrap().contains("settled")
            && rig.site.read("cleaned").lines().count() == 3
            && rig.scheduler.heard().refusals > 0
    });

    // Housekeeping ends while no agent is there to see it; the two trees die with their keepers.
    rig.crash();
    rig.site.touch("go");
    wait_until("housekeeping to end", || rig.site.keepers().len() == 2);
    rig.site.keepers().iter().for_each(|keeper| keeper.signal(Signal::SIGKILL));
    wait_until("the keepers to die", || rig.site.keepers().is_empty());

    copy_records(&state, fixture, [(rig.site.dir().to_str().unwrap(), FOLDER), (&boot_id(), BOOT)]);
    for leader in records(fixture).iter().filter(|record| record.ends_with("leader.json")) {
        edit(&fixture.join(leader), |leader| leader["pid"] = PID.into());
    }
}

fn open(fixture: &Path) {
    let site = plain_site();
    let state = site.path("state");
    copy_records(fixture, &state, [(FOLDER, site.dir().to_str().unwrap()), (BOOT, &boot_id())]);
    if is_root() {
        let owner = ALICE.uid.to_string();
        assert!(Command::new("chown").args(["-R", &owner]).arg(&state).status().unwrap().success());
    }
    let rig = start(site);
    let frames = frames(&rig.site);

    let endings = [(3, 0), (7, 0), (286, 0), (1, 9), (4, 0), (5, 0)];
    let causes = ["", "", "its keeper died", TIMED_OUT, "", ""];
    for ((frame, ending), cause) in frames.iter().zip(endings).zip(causes) {
        rig.wait_until_settled(frame);
        // It is known by its key, so this changes nothing.
        let found = rig.client.own_frame(&rig.send(frame.clone()));
        let (outcome, evidence) =
            (found.outcome.unwrap(), found.cause.unwrap_or_default().evidence);
        assert_eq!(((outcome.exit_status, outcome.exit_signal), &*evidence), (ending, cause));
        assert_eq!((&found.frame_name, &found.command), (&frame.frame_name, &frame.command));
        assert_eq!(
            (found.cores * 100.0, found.reserved_memory_kib),
            (frame.num_cores.into(), 512 << 10)
        );
    }
    wait_until("every attempt to be archived", || {
        fs::read_dir(state.join("attempts")).unwrap().count() == 0
    });
    let reports = frames.each_ref().map(|frame| rig.scheduler.completions_of(frame).len());
    assert_eq!(reports, [0, 1, 1, 1, 0, 1]);
    let mut cleaned: Vec<_> = rig.site.read("cleaned").lines().map(String::from).collect();
    cleaned.sort();
    assert_eq!(cleaned, ["killed", "running", "waiting"]);
    assert_eq!((&*rig.site.read("runs"), rig.client.booked_cores()), ("kept\n", 0));

    let holds = rig.client.own_host().holds;
    assert_eq!(holds.iter().map(|hold| hold.kind()).collect::<Vec<_>>(), [HoldKind::Drained]);
    assert_has(&holds[0].reason, DRAIN);
    assert_eq!(fs::read_dir(state.join("damaged")).unwrap().count(), 0, "{}", rig.agent.log());
}

fn every_stored_state_comes_back_whole(_: Setup) {
    let entries = fs::read_dir(STORED).unwrap().flatten().map(|entry| entry.path());
    let fixtures: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(fixtures.len() >= 2, "fixtures are missing from {STORED}");
    for fixture in fixtures {
        open(&fixture);
    }
}

/// `FRAMEWARDEN_TEST_KEEP_STATE=NAME` keeps it, as the stored fixture of that name.
fn this_versions_state_comes_back_whole(_: Setup) {
    let scratch = tempfile::tempdir().unwrap();
    let kept = env::var_os("FRAMEWARDEN_TEST_KEEP_STATE").map(|name| Path::new(STORED).join(name));
    let fixture = kept.unwrap_or_else(|| scratch.path().join("state"));
    assert!(!fixture.exists(), "{} exists, and a fixture is never rewritten", fixture.display());
    write(&fixture);
    open(&fixture);
}
