//! Starting on either RQD's config.

use std::fs;

use Signal::SIGHUP;

use super::config::{shown, utf16};
use crate::rig::*;

crate::cases! {
    Once, Nothing:
        the_python_rqds_keys_become_settings,
        the_rust_rqds_keys_become_settings,
        each_rqd_keeps_its_defaults,
        their_variables_rank_as_they_did_and_ours_win,
        what_is_not_acted_on_is_named,
        docker_settings_are_imported_without_privilege,
        an_agent_reports_runs_and_reloads_on_rqd_conf;
    Once, Root:
        root_must_choose_whose_account_runs_frames;
}

const PYTHON: &str = include_str!("../../fixtures/rqd.conf");
const RUST: &str = include_str!("../../fixtures/rqd.yaml");

fn site_with(setup: Setup, files: &[(&str, &str)]) -> Site {
    let site = Site::new(setup);
    for (name, text) in files {
        fs::write(site.path(name), text).unwrap();
    }
    site
}

fn show(site: &Site, flags: &[&str], variables: &[(&str, &str)]) -> Finished {
    let mut command = site.command(&[&["config", "show"], flags].concat());
    command.envs(variables.iter().copied()).output().unwrap().into()
}

/// Each line of `expected` is a whole line of the output, or one without its origin.
#[track_caller]
fn assert_shows(finished: &Finished, expected: &str) {
    let lines = shown(finished);
    for wanted in expected.lines().map(str::trim) {
        let is_it = |line: &String| line == wanted || line.starts_with(&format!("{wanted} # "));
        assert!(lines.iter().any(is_it), "no `{wanted}` in:\n{}", finished.out);
    }
}

fn kernel_release() -> String {
    fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().trim().replace("smp", "")
}

fn the_python_rqds_keys_become_settings(setup: Setup) {
    let site = site_with(setup, &[("rqd.conf", PYTHON)]);
    // Known by its content alone.
    fs::write(site.path("site.txt"), utf16(PYTHON)).unwrap();
    for file in ["rqd.conf", "site.txt"] {
        let expected = format!(
            r#"scheduler = ["cuebot1:9443", "cuebot2:9443"] # {file}, line 3: OVERRIDE_CUEBOT
            listen = "0.0.0.0:9444"
            name-from = "short"
            facility = "lon"
            tags = ["rqdv-dev", "general", "houdini", "{}"]
            os = "rocky9,rhel9"
            # memory is not set
            # gpus is not set
            run-as = "job" # {file}, line 12: RQD_BECOME_JOB_USER
            pass-env = ["PATH", "OCIO", "foundry_LICENSE"]
            set-env = ["HOME=/net/home/{{user}}"]
            timestamps = true
            log-limit = "5000000B"
            desktop = true
            nimby = true
            nimby-idle = "600s"
            log-level = "warn""#,
            kernel_release()
        );
        assert_shows(&show(&site, &["--config", file], &[]), &expected);
    }
}

fn the_rust_rqds_keys_become_settings(setup: Setup) {
    let site = site_with(setup, &[("site.txt", RUST)]);
    assert_shows(
        &show(&site, &["--config", "site.txt"], &[]),
        r#"scheduler = ["cuebot1:9443", "cuebot2:9443"] # site.txt, line 7: grpc.cuebot_endpoints
        listen = "0.0.0.0:9444"
        report-interval = "3s"
        hostname = "desk7" # site.txt, line 22: machine.override_real_values.hostname
        facility = "lon"
        tags = ["desktop", "general", "houdini"]
        os = "Rocky Linux 9"
        cores = 12
        memory = "16000000000B"
        pressure-headroom = "8%"
        run-as = "job"
        gid = 1200
        shell = "/bin/zsh"
        scratch-dir = "/scratch"
        set-env = ["logfile={log}"]
        timestamps = false
        exit-rules = ['licence=330:No licen[cs]es?: \d+ in use']
        exit-rule-lines = 20
        desktop = true
        nimby = true
        nimby-idle = "10m"
        log-level = "warn"
        agent-log-dir = "/var/log/openrqd/""#,
    );
}

fn each_rqd_keeps_its_defaults(setup: Setup) {
    let release = "machine:\n  distro_release_path: release";
    let files =
        [("rqd.conf", ""), ("rqd.yaml", release), ("release", "VERSION_ID=9\nID=\"rocky\"")];
    let site = site_with(Setup { who: Who::User, ..setup }, &files);
    let both = r#"scheduler = ["localhost:8443"]
        listen = "0.0.0.0:8444"
        gpus = 0
        run-as = "agent"
        reboot-command = "systemctl reboot""#;
    let python = r#"name-from = "lookup" # the Python RQD's default
        os = "Linux"
        timestamps = false
        pass-env = []
        log-limit = "1G""#;
    let rust = r#"name-from = "short" # the Rust RQD's default
        os = "rocky"
        tags = []
        timestamps = true
        pass-env = ["*"]
        set-env = ["logfile={log}", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]
        shell = "/bin/bash"
        kill-grace = "4s"
        old-logs = 100
        log-limit = "off""#;
    for (file, own) in [("rqd.conf", python), ("rqd.yaml", rust)] {
        assert_shows(&show(&site, &["--config", file], &[]), &format!("{both}\n{own}"));
    }
}

fn their_variables_rank_as_they_did_and_ours_win(setup: Setup) {
    let site = site_with(setup, &[("rqd.conf", PYTHON), ("rqd.yaml", RUST), ("empty", "")]);
    let python = ("RQD_CONFIG_FILE", "rqd.conf");
    let rust = ("OPENCUE_RQD_CONFIG", "rqd.yaml");
    let cuebot = ("CUEBOT_HOSTNAME", "a b");
    let facility = ("OPENRQD__MACHINE__FACILITY", "nyc");
    let ours = ("FRAMEWARDEN_FACILITY", "ours");
    for (flags, variables, expected) in [
        (&[][..], &[python, cuebot][..], r#"scheduler = ["cuebot1:9443", "cuebot2:9443"]"#),
        (
            &[],
            &[("RQD_CONFIG_FILE", "empty"), cuebot],
            r#"scheduler = ["a:8443", "b:8443"] # CUEBOT_HOSTNAME"#,
        ),
        (&[], &[rust, facility], r#"facility = "nyc" # OPENRQD__MACHINE__FACILITY"#),
        (&[], &[rust, ("OPENRQD__MACHINE__CUSTOM_TAGS", "a,b")], r#"tags = ["desktop", "a", "b"]"#),
        (&[], &[rust, facility, ours], r#"facility = "ours" # FRAMEWARDEN_FACILITY"#),
        (&["--facility", "flag"], &[rust, facility, ours], r#"facility = "flag" # --facility"#),
        (&["--config", "rqd.yaml"], &[python, rust], r#"hostname = "desk7""#),
    ] {
        assert_shows(&show(&site, flags, variables), expected);
    }
    assert_has(&show(&site, &[], &[python, rust]).err, "choose a file with --config");

    // As in a container. `serve` has no installed file to fall back on.
    let mut alone = site.command(&["serve"]);
    let alone = Finished::from(alone.env("OPENRQD__GRPC__RQD_PORT", "x").output().unwrap());
    assert_has(&alone.err, r#"OPENRQD__GRPC__RQD_PORT: "x": a port is a number"#);
    let left_over = show(&site, &["--config", "empty"], &[cuebot]);
    assert_shows(&left_over, r#"scheduler = ["localhost:8443"] # default"#);
    assert_has(&left_over.err, "CUEBOT_HOSTNAME is ignored: it goes with an rqd.conf");
}

fn what_is_not_acted_on_is_named(setup: Setup) {
    let python = PYTHON.replace("RQD_TAGS", "RQD_TAG");
    let rust = format!("{RUST}  facility: lon\n");
    let site = site_with(setup, &[("rqd.conf", &python), ("rqd.yaml", &rust)]);
    for (file, warnings) in [
        (
            "rqd.conf",
            vec![
                "line 10: OVERRIDE_MEMORY is ignored: RQD ignores it too",
                "line 8: RQD_TAG is ignored: there is no such key; did you mean Override.RQD_TAGS?",
                "line 21: LOAD_MODIFIER is ignored: the load is reported as measured",
            ],
        ),
        (
            "rqd.yaml",
            vec![
                "line 9: grpc.backoff_delay_max is ignored: reports are retried",
                "runner.facility is ignored: there is no such key; did you mean machine.facility?",
            ],
        ),
    ] {
        let checked = site.output(&["config", "check", "--config", file, "--shell", "/bin/sh"]);
        assert_eq!(
            (checked.code, checked.err.matches("is ignored").count()),
            (Some(0), warnings.len())
        );
        warnings.iter().for_each(|warning| assert_has(&checked.err, warning));
    }
}

fn docker_settings_are_imported_without_privilege(setup: Setup) {
    let python = "[docker.config]\nRUN_ON_DOCKER=True\nDOCKER_SHELL_PATH=/bin/bash\nDOCKER_GPU_MODE=True\n[docker.images]\nrocky9=rocky:9\n\
[docker.mounts]\nNET=type:bind, source:/net,target:/net,bind-propagation:slave";
    let rust = "runner:\n  run_on_docker: true\n  docker_images: {rocky9: 'rocky:9'}\n  docker_mounts:\n  \
- {typ: bind, source: /net, target: /net, bind_propagation: slave}";
    let site = site_with(
        setup,
        &[
            ("rqd.conf", python),
            ("rqd.yaml", rust),
            ("bare.conf", "[docker.config]\nRUN_ON_DOCKER=1"),
        ],
    );
    for (file, own) in [
        ("rqd.conf", r#"container-gpus = "all""#),
        ("rqd.yaml", r#"default-image = "ubuntu:latest""#),
    ] {
        let shown = site.output(&["config", "show", "--config", file, "--run-as", "agent"]);
        let mount = r#"["type=bind,source=/net,target=/net,bind-propagation=slave"]"#;
        for line in [
            own,
            mount,
            r#"images = ["rocky9=rocky:9"]"#,
            r#"container-shell = "/bin/bash""#,
            "container-privileged = false",
        ] {
            assert_has(&shown.out, line);
        }
        assert_has(&shown.err, "RQD's containers are privileged, and these are not");
    }
    let mut overridden = site.command(&["config", "show", "--config", "rqd.conf"]);
    let overridden =
        Finished::from(overridden.env("OVERRIDE_DOCKER_IMAGES", "a=x:1, b=y").output().unwrap());
    assert_has(&overridden.out, r#"images = ["a=x:1", "b=y"]"#);
    assert_has(&site.output(&["serve", "--config", "bare.conf"]).err, "there is no image");
}

fn an_agent_reports_runs_and_reloads_on_rqd_conf(setup: Setup) {
    let text = "[Override]\nDEFAULT_FACILITY = lon\nRQD_TAGS = a b\nLOAD_MODIFIER = 1\n";
    let rig = Rig::at(site_with(setup, &[("rqd.conf", text)]), &["--config", "rqd.conf"]);
    let host = rig.scheduler.next_status().host.unwrap();
    assert_eq!((&*host.facility, &*host.attributes["SP_OS"]), ("lon", "Linux"));
    assert_eq!(host.tags[..4], ["rqdv-dev", "a", "b", &kernel_release()]);
    assert_has(&rig.agent.log(), "LOAD_MODIFIER is ignored");
    let log = || {
        let frame = rig.launch("echo said $AGENT_SECRET.");
        rig.done(&frame);
        rig.log(&frame)
    };
    assert_has(&log(), "\nsaid .\n");

    let more = "RQD_PREPEND_TIMESTAMP = True\n[UseHostEnvVar]\nAGENT_SECRET";
    fs::write(rig.site.path("rqd.conf"), format!("{text}{more}")).unwrap();
    Process::signal_pid(rig.agent.pid(), SIGHUP);
    rig.agent.wait_to_say("reloaded the settings\n");
    assert_has(&log(), "] said hunter2.\n");
}

fn root_must_choose_whose_account_runs_frames(setup: Setup) {
    let site = site_with(setup, &[("rqd.conf", ""), ("rqd.yaml", "runner:\n  run_as_user: false")]);
    let [listen, scheduler] = [(); 2].map(|()| fresh_address().to_string());
    for file in ["rqd.conf", "rqd.yaml"] {
        let flags = [
            "--config",
            file,
            "--state-dir",
            "state",
            "--listen",
            &listen,
            "--scheduler",
            &scheduler,
        ];
        for command in [&["serve"][..], &["config", "check"], &["doctor"]] {
            let refused = site.output(&[command, &flags].concat());
            assert_eq!(refused.code, Some(1));
            assert_has(&(refused.out + &refused.err), "choose `--run-as job`");
        }
        // Converting the file must not make the choice either.
        assert_shows(&show(&site, &flags, &[]), r#"run-as = "job" # default"#);
        let check = || site.command(&[&["config", "check"][..], &flags].concat());
        assert!(check().args(["--run-as", "agent"]).output().unwrap().status.success());
        assert!(check().env("FRAMEWARDEN_RUN_AS", "job").output().unwrap().status.success());
    }
}
