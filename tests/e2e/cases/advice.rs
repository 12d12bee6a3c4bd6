//! What `usage` and a job's summary say to ask for.

use std::{fs::File, io::Write};

use framewarden_proto::v1::{self, LaunchRequest};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use serde_json::{Value, json};

use crate::{hog, rig::*};

crate::cases! {
    Everywhere, Nothing:
        files_that_are_used_repeatedly_count_whoever_is_charged_for_them,
        fewer_cores_are_not_advised_for_a_frame_that_was_starved;
    Once, Cgroups:
        following_the_summary_settles_on_room_for_the_files,
        a_file_that_is_read_once_is_given_no_room;
    Once, Nothing:
        only_an_attempt_that_did_its_work_shows_that_fewer_cores_will_do,
        a_layer_that_is_booked_by_a_forecast_needs_no_figure;
}

const ALONE: &[&str] = &["--scheduler", "none"];
const TEXTURE_MIB: usize = 80;
/// For the texture, the program and the margins.
const ENOUGH_MIB: std::ops::Range<u64> = 96..2 * 96;

/// It is cached, and charged to the test.
fn write_texture(site: &Site) -> File {
    let mut file = File::create(site.path("texture")).unwrap();
    (0..TEXTURE_MIB).for_each(|_| file.write_all(&vec![1; 1 << 20]).unwrap());
    file.sync_all().unwrap();
    file
}

fn drop_from_cache(file: &File) {
    posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();
}

fn request(rig: &Rig, layer: &str, cores: f64, command: &str) -> LaunchRequest {
    let reservation = Some(v1::Resources { cores, ..<_>::default() });
    LaunchRequest { layer_name: layer.into(), reservation, ..rig.site.request(command) }
}

fn usage(rig: &Rig, layer: &str) -> Value {
    wait_for("its record", || {
        rig.cli(&["usage", "--json", "--layer", layer]).json().get(0).cloned()
    })
}

/// What the summary advises after a run with this much.
fn advice_after(site: &Site, how: &str, mib: u64) -> u64 {
    let command = hog::command(how, TEXTURE_MIB, 0.0);
    let run = site.output(&["run", "--memory", &format!("{mib}M"), "--", &command]);
    let advice = run.out.split_once("ask for ").and_then(|(_, rest)| rest.split_once('M'));
    advice.unwrap_or_else(|| panic!("{run:?}")).0.parse().unwrap()
}

fn files_that_are_used_repeatedly_count_whoever_is_charged_for_them(setup: Setup) {
    let rig = Rig::start(setup, ALONE);
    write_texture(&rig.site);
    let figures = |how: &str| {
        let name = format!("<{how}>");
        rig.run_typed(&request(&rig, &name, 1.0, &hog::command(how, TEXTURE_MIB, 0.2)));
        let layer = usage(&rig, &name);
        ["max_peak_kib", "advised_memory_kib"].map(|key| layer[key].as_u64().unwrap() >> 10)
    };
    for how in ["file", "read-again"] {
        let [peak, advised] = figures(how);
        assert!(peak < 16 && ENOUGH_MIB.contains(&advised), "{how}: {peak} and {advised} MiB");
    }
    assert_eq!(figures("read")[1], 32);
    assert_has(&rig.cli(&["usage"]).out, "With files");
}

fn following_the_summary_settles_on_room_for_the_files(setup: Setup) {
    let site = Site::new(setup);
    let texture = write_texture(&site);
    for how in ["file-again", "read-again"] {
        drop_from_cache(&texture);
        // The second finds the traces of the first in the kernel, and the last finds the file cached.
        let cramped = [(); 2].map(|()| advice_after(&site, how, 32));
        drop_from_cache(&texture);
        let roomy = advice_after(&site, how, cramped[0]);
        let all = [cramped[0], cramped[1], roomy, advice_after(&site, how, roomy)];
        assert!(all.iter().all(|mib| ENOUGH_MIB.contains(mib)), "{how}: {all:?}");
    }
}

fn a_file_that_is_read_once_is_given_no_room(setup: Setup) {
    let site = Site::new(setup);
    let texture = write_texture(&site);
    drop_from_cache(&texture);
    assert_eq!(advice_after(&site, "read", 500), 32);
    drop_from_cache(&texture);
    assert_eq!([(); 2].map(|()| advice_after(&site, "read", 32)), [32; 2]);
    // A mapping fills any limit, and that is no reason for more.
    drop_from_cache(&texture);
    assert_eq!(advice_after(&site, "file", 48), 48);
}

fn fewer_cores_are_not_advised_for_a_frame_that_was_starved(setup: Setup) {
    let rig = Rig::start(setup, ALONE);
    let spin = "taskset -c 0 timeout 1 sh -c 'while :; do :; done'";
    rig.run_typed(&request(&rig, "two", 2.0, &format!("{spin} & {spin}; wait")));
    let layer = usage(&rig, "two");
    assert!(layer["cores_used"].as_f64() < Some(1.1) && layer["successes"] == 1, "{layer}");
    assert_eq!(layer["advised_cores"], Value::Null);
}

fn only_an_attempt_that_did_its_work_shows_that_fewer_cores_will_do(setup: Setup) {
    let rig = Rig::start(setup, ALONE);
    let limits = Some(v1::Limits { timeout_ms: 500, ..<_>::default() });
    rig.run_typed(&LaunchRequest { limits, ..request(&rig, "late", 8.0, "sleep 600") });

    let paused = request(&rig, "paused", 8.0, &format!("sleep 0.5; {}", await_file("go")));
    let id = rig.client.start(&paused).unwrap().attempt_id;
    wait_until("its pause", || rig.cli(&["pause", &id]).code == Some(0));
    rig.cli(&["resume", &id]);
    rig.site.touch("go");
    rig.client.ending(&id);

    rig.run_typed(&request(&rig, "idle", 8.0, "sleep 1"));
    let advised =
        ["late", "paused", "idle"].map(|layer| usage(&rig, layer)["advised_cores"].clone());
    assert_eq!(json!(advised), json!([null, null, 1.0]));
}

fn a_layer_that_is_booked_by_a_forecast_needs_no_figure(setup: Setup) {
    let farm = Farm::start(setup, &[&[]]);
    farm.submit(&["--", &hog::hold(40, 0.3)]);
    let agent = farm.agents[0].address.to_string();
    let usage = |flags: &[&str]| farm.site.output(&[&["usage", "--agent", &agent], flags].concat());
    let layer = wait_for("its record", || usage(&["--json"]).json().get(0).cloned());
    assert!(layer["is_forecast"] == true && layer["advised_memory_kib"].is_null(), "{layer}");
    let shown = usage(&[]).out;
    assert!(shown.contains("no figure is needed") && !shown.contains("Ask for"), "{shown}");
    assert_has(&shown, "MiB median");
}
