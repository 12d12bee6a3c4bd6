//! What a frame used, as a wrangler asks for it.

use std::fs;

use framewarden_proto::{rqd::RunFrame, v1};
use serde_json::{Value, json};

use super::metrics::{self, scrape};
use crate::{hog, rig::*};

crate::cases! {
    Everywhere, Nothing:
        io_and_scratch_space_are_counted_for_processes_that_have_gone,
        waiting_for_a_cpu_is_shown_where_the_kernel_counts_it;
    Once, Nothing:
        progress_is_read_from_the_log_and_outlasts_a_restart,
        progress_is_for_the_whole_command_or_is_withdrawn,
        ps_answers_what_failed_here_last_night,
        an_ambiguous_name_lists_its_matches,
        usage_adds_up_several_agents_and_advises,
        the_usage_history_can_be_switched_off;
}

fn status(rig: &Rig, frame: &RunFrame) -> Value {
    rig.cli(&["status", &frame.frame_id, "--json"]).json()
}

fn named(rig: &Rig, job: &str, frame_name: &str, command: &str) -> RunFrame {
    rig.send(RunFrame { job_name: job.into(), frame_name: frame_name.into(), ..rig.frame(command) })
}

fn io_and_scratch_space_are_counted_for_processes_that_have_gone(setup: Setup) {
    let (rig, metrics) = metrics::start(setup, &[]);
    let write = "dd if=/dev/zero of=$TMPDIR/tiles bs=1M count=8 conv=fsync";
    let read = "dd if=$TMPDIR/tiles of=/dev/null bs=1M count=4 iflag=direct";
    // Neither the link's target nor the hole takes any of the frame's space.
    let others = "ln -s /usr $TMPDIR/link; truncate -s 1G $TMPDIR/sparse";
    let frame =
        rig.launch(&format!("{write}; {read}; {others}; {}; rm $TMPDIR/tiles", await_file("go")));
    let is_8_mib = |kib: &Value| (8 * MIB..9 * MIB).contains(&kib.as_i64().unwrap_or(0));
    wait_until("its scratch space", || is_8_mib(&status(&rig, &frame)["scratch_kib"]));
    assert!((8e6..9.5e6).contains(&scrape(metrics)["frames_scratch_bytes"]));
    rig.site.touch("go");
    rig.done(&frame);

    let ended = status(&rig, &frame);
    assert!(is_8_mib(&ended["max_scratch_kib"]) && ended["scratch_kib"].is_null(), "{ended}");
    let is_on_a_disk = nix::sys::statfs::statfs(rig.site.dir()).unwrap().filesystem_type()
        != nix::sys::statfs::TMPFS_MAGIC;
    let mib = |key: &str| ended[key].as_u64().unwrap() >> 20;
    if is_on_a_disk {
        assert!((8..12).contains(&mib("written_bytes")) && mib("read_bytes") >= 4, "{ended}");
    }
    let counted = scrape(metrics)[r#"frames_io_bytes_total{direction="written"}"#];
    assert_eq!(Some(counted), ended["written_bytes"].as_f64());
    assert_has(&rig.log(&frame), &format!("writtenBytes        {}\n", ended["written_bytes"]));
    assert_has(&rig.log(&frame), &format!("maxScratch          {}\n", ended["max_scratch_kib"]));
    assert_has(&rig.cli(&["status", &frame.frame_id]).out, "MiB at its peak");
}

fn waiting_for_a_cpu_is_shown_where_the_kernel_counts_it(setup: Setup) {
    let (rig, metrics) = metrics::start(setup, &[]);
    let spin = "taskset -c 0 sh -c 'ulimit -t 1; while :; do :; done'";
    let frame = rig.launch(&format!("{spin} & {spin}; wait"));
    rig.done(&frame);

    let containment = rig.client.own_host().containment;
    let is_counted = ["cgroup-v2", "cgroup-hybrid"].contains(&&*containment)
        && fs::read("/proc/pressure/cpu").is_ok();
    let ended = status(&rig, &frame);
    assert_eq!(
        ended["cpu_wait_seconds"].as_f64().map(|wait| wait > 1.0),
        is_counted.then_some(true),
        "{ended}"
    );
    assert_eq!(ended["memory_wait_seconds"].is_null(), !is_counted);
    assert!(ended["cores_used"].as_f64() > Some(0.0) && ended["cores_used"].as_f64() < Some(1.1));
    assert_eq!(rig.log(&frame).contains("cpuWait"), is_counted);
    assert_eq!(rig.cli(&["status", &frame.frame_id]).out.contains("% for CPU"), is_counted);
    let series = r#"frames_wait_seconds_total{resource="cpu"}"#;
    assert_eq!(scrape(metrics).contains_key(series), is_counted);
}

fn progress_is_read_from_the_log_and_outlasts_a_restart(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let flood = "echo ALF_PROGRESS 20%; seq 200000; echo 'Fra:1 | Sample 64/128'; seq 200000";
    let frame =
        rig.launch(&format!("echo ALF_PROGRESS 10%; {}; {flood}; sleep 600", await_file("go")));
    wait_until("a tenth", || status(&rig, &frame)["progress"] == 0.1);
    assert_eq!(status(&rig, &frame)["seconds_left"], Value::Null);

    rig.crash();
    rig.site.touch("go");
    rig.restart();
    wait_until("a half", || status(&rig, &frame)["progress"] == 0.5);
    assert!(status(&rig, &frame)["seconds_left"].is_number());
    let listed = rig.cli(&["ps"]).out;
    assert!(
        listed.contains("PROGRESS") && listed.contains("50%, ") && listed.ends_with(" left\n"),
        "{listed}"
    );

    let own = Rig::start(setup, &["--progress-patterns", r"bucket (\d+) of (\d+)"]);
    let frame = own.launch("echo bucket 3 of 4; echo ALF_PROGRESS 10%; sleep 600");
    wait_until("its own pattern", || status(&own, &frame)["progress"] == 0.75);
}

fn progress_is_for_the_whole_command_or_is_withdrawn(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let mut chunk = rig.frame("printf 'Fra:7 | Sample 9/10\\nFra:8 | Sample 5/10\\n'; sleep 600");
    chunk.environment.insert("CUE_CHUNK".into(), "4".into());
    let chunk = rig.send(chunk);
    wait_until("a frame and a half of four", || status(&rig, &chunk)["progress"] == 0.375);

    let second_pass = format!("{}; echo 'R90000    5%'", await_file("go"));
    let still = rig.launch(&format!("echo 'R90000   45%'; {second_pass}; sleep 600"));
    wait_until("RenderMan's figure", || status(&rig, &still)["progress"] == 0.45);
    rig.site.touch("go");
    wait_until("no figure", || status(&rig, &still)["progress"].is_null());
}

fn ps_answers_what_failed_here_last_night(setup: Setup) {
    let rig = Rig::start(setup, &["--history", "1"]);
    for (job, name, command) in [
        ("shot-a", "0001-beauty", "ulimit -c 0; kill -SEGV $$"),
        ("shot-a", "0002-beauty", "true"),
        ("shot-b", "0003-comp", "ulimit -c 0; sh -c 'kill -ABRT $$'; exit $?"),
        ("shot-b", "0004-comp", "exit 2"),
    ] {
        rig.wait_until_settled(&named(&rig, job, name, command));
    }
    named(&rig, "shot-b", "0005-comp", "sleep 600");
    let ps = |flags: &[&str], key: &str| -> Value {
        let listed = rig.cli(&[&["ps", "--json"], flags].concat()).json();
        listed.as_array().unwrap().iter().map(|frame| frame[key].clone()).collect()
    };
    wait_until("the history to be trimmed", || {
        ps(&[], "frame_name") == json!(["0004-comp", "0005-comp"])
    });

    let failed = ["--since", "1h", "--failed"];
    assert_eq!(ps(&failed, "crash"), json!(["SIGSEGV", "SIGABRT", null]));
    assert_eq!(ps(&failed, "compact"), json!([true, true, false]));
    assert_eq!(ps(&["--since", "1h", "--job", "t-a"], "exit_status"), json!([1, 0]));
    assert_eq!(ps(&["--since", "2999-01-01"], "frame_name"), json!(["0005-comp"]));
    assert_eq!(ps(&["--user", "nobody"], "frame_name"), json!([]));
    assert_eq!(
        ps(&["--user", ALICE.name, "--layer", "comp"], "layer_name"),
        json!(["comp", "comp"])
    );
    let table = rig.cli(&[&["ps"], &failed[..]].concat()).out;
    let crashed: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert!(crashed.ends_with(&["1", "SIGSEGV"]), "{table}");
    assert_eq!(crashed.iter().filter(|cell| cell.contains(':')).count(), 2, "{table}");
}

fn an_ambiguous_name_lists_its_matches(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frames = ["a", "b"].map(|job| named(&rig, job, "0042-render", "sleep 600"));
    let refused = rig.cli(&["kill", "42"]);
    assert_eq!(refused.code, Some(1));
    for frame in frames {
        let id = rig.client.own_frame(&frame).attempt_id;
        assert_has(
            &refused.err,
            &format!("{} ({}.0042-render, unfinished)", &id[..8], frame.job_name),
        );
    }
}

fn usage_adds_up_several_agents_and_advises(setup: Setup) {
    let rigs = [(); 2].map(|()| Rig::start(setup, super::ENFORCE));
    let run = |rig: &Rig, held_mib, reserved_mib| {
        let frame = rig.site.frame(&hog::hold(held_mib, 0.3), reserved_mib);
        rig.done(&rig.send(frame)).exit_status
    };
    assert_eq!([run(&rigs[0], 40, 64), run(&rigs[0], 100, 32)], [0, 33]);
    let agents = rigs.each_ref().map(|rig| rig.agent.address.to_string());
    let usage = |flags: &[&str]| {
        let both = ["usage", "--agent", &agents[0], "--agent", &agents[1], "--agent", &agents[0]];
        rigs[0].site.output(&[&both, flags].concat())
    };
    let layer_of = |attempts: i32| {
        wait_for("the records", || {
            Some(usage(&["--json"]).json()[0].clone()).filter(|layer| layer["attempts"] == attempts)
        })
    };
    assert_eq!(layer_of(2)["advice_is_a_guess"], true);

    assert_eq!([run(&rigs[1], 100, 128), run(&rigs[1], 40, 128)], [0, 0]);
    let layer = layer_of(4);
    let mib = |key: &str| layer[key].as_i64().unwrap() / MIB;
    assert_eq!(
        (&layer["layer_name"], &layer["failures"]),
        (&json!("render"), &json!({ "frame_overboard": 1 }))
    );
    assert!(
        (40..50).contains(&mib("median_peak_kib")) && (100..110).contains(&mib("max_peak_kib")),
        "{layer}"
    );
    assert_eq!([mib("min_reserved_kib"), mib("max_reserved_kib")], [32, 128]);
    assert!(
        (120..=136).contains(&mib("advised_memory_kib")) && layer["advice_is_a_guess"] == false,
        "{layer}"
    );
    assert!(
        layer["core_hours_lost"].as_f64() > Some(0.0) && layer["cores_booked"] == 1.0,
        "{layer}"
    );
    let shown = usage(&[]).out;
    assert_has(&shown, "4: 3 succeeded, 1 frame_overboard");
    assert_has(&shown, &format!("{}M of memory", mib("advised_memory_kib")));
    assert_eq!(usage(&["--json", "--job", "other"]).json(), json!([]));

    let absent = fresh_address().to_string();
    let partial = usage(&["--json", "--agent", &absent]);
    assert_eq!((partial.code, &partial.json()[0]), (Some(1), &layer));
    assert_has(&partial.err, &absent);
}

fn the_usage_history_can_be_switched_off(setup: Setup) {
    let rig = Rig::start(setup, &["--usage-history", "off"]);
    rig.wait_until_settled(&rig.launch("true"));
    wait_until("its archiving", || {
        fs::read_dir(rig.agent.state.join("attempts")).unwrap().count() == 0
    });
    let usage = block_on(rig.client.api().get_usage(v1::GetUsageRequest::default())).unwrap();
    assert!(usage.get_ref().layers.is_empty() && !rig.agent.state.join("usage").exists());
}
