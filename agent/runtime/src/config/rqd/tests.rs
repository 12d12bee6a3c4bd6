//! What depends on the host, and the odd corners. The end-to-end suite has the plain mappings.

use proptest::prelude::*;

use super::*;
use crate::config::sources::tests::load;

/// Two sockets of eight cores, with two threads each.
const SERVER: Host = Host {
    is_windows: false,
    is_root: false,
    kernel_release: None,
    sockets: 2,
    cores: 16,
    threads: 32,
};

fn translate(name: &'static str, text: &str, host: &Host) -> Layer {
    let file = File::of(name, text);
    let variables = Variables::default();
    let translate = if name == "rqd.conf" { python::translate } else { rust::translate };
    translate(Some(&file), &variables, host).unwrap()
}

fn value(sources: &Layer, key: &str) -> Option<String> {
    sources.assignments.iter().find(|given| given.key == key).map(|given| given.values.join(" "))
}

#[test]
fn a_file_is_known_by_its_first_line_or_its_name() {
    for (name, text, dialect) in [
        ("site.cfg", "; note\n\n[Override]\n", Some(Dialect::Python)),
        ("framewarden.toml", "# note\ngrpc:\n", Some(Dialect::Rust)),
        ("RQD.CONF", "", Some(Dialect::Python)),
        ("site.yml", "", Some(Dialect::Rust)),
        ("framewarden.conf", "[set-env]\nA = '''\n[Override]'''", None),
        ("config", "", None),
    ] {
        assert_eq!(Dialect::of_file(&File::of(name, text)), dialect, "{name}");
    }
}

#[test]
fn each_rqd_counts_cores_in_its_own_way() {
    let overridden = |keys| format!("machine: {{override_real_values: {{{keys}}}}}");
    for (name, text, cores) in [
        ("rqd.conf", "[Override]\nOVERRIDE_CORES = 9".into(), Some("4.5")),
        ("rqd.conf", "[Override]\nOVERRIDE_PROCS = 9".into(), None),
        ("rqd.yaml", overridden("cores: 3"), Some("6")),
        ("rqd.yaml", overridden("procs: 1"), Some("8")),
        ("rqd.yaml", overridden("cores: 3, procs: 5"), Some("15")),
    ] {
        assert_eq!(value(&translate(name, &text, &SERVER), "cores").as_deref(), cores, "{text}");
    }
}

#[test]
fn the_rust_rqds_group_applies_when_it_switches_users() {
    let host = Host { is_root: true, ..SERVER };
    let gid = |text| value(&translate("rqd.yaml", text, &host), "gid");
    assert_eq!(gid("runner: {run_as_user: true}").as_deref(), Some("20"));
    assert_eq!(gid("runner: {run_as_user: true, default_gid: 7}").as_deref(), Some("7"));
    assert_eq!(gid(""), None);
}

#[test]
fn windows_keeps_its_os_and_switches_no_users() {
    let host = Host { is_windows: true, is_root: true, kernel_release: Some("1".into()), ..SERVER };
    let python = translate("rqd.conf", "[Override]\nRQD_BECOME_JOB_USER = 1", &host);
    let rust = translate("rqd.yaml", "", &host);
    assert_eq!([&python, &rust].map(|one| value(one, "os").unwrap()), ["Windows", "windows"]);
    assert_eq!(value(&python, "tags").unwrap(), "rqdv-dev");
    assert!(python.warnings[0].contains("nothing switches users"));
    for sources in [python, rust] {
        let unix_only = ["run-as", "shell", "reboot-command"].map(|key| value(&sources, key));
        assert_eq!((unix_only, sources.unswitched), ([None, None, None], None));
    }
}

#[test]
fn odd_but_valid_files_mean_what_they_did_to_rqd() {
    let rules = "runner:\n log_exit_status_rules:\n - {regex: '(', exit_status: 1}\n \
                 - {regex: ' a,b', exit_status: 2}";
    for (name, text, key, expected) in [
        ("rqd.conf", "[DEFAULT]\nSP_OS = a\n[Override]", "os", "a"),
        ("rqd.conf", "[DEFAULT]\nSP_OS = a\n[Override]\nSP_OS = b", "os", "b"),
        ("rqd.conf", "[Override]\nOVERRIDE_CUEBOT =\n  a\n  ::1", "scheduler", "a:8443 [::1]:8443"),
        ("rqd.conf", "[Override]\nJOB_LOG_MAX_SIZE_IN_BYTES = 0", "log-limit", "off"),
        ("rqd.conf", "[Override]\nRQD_USE_ALL_HOST_ENV_VARS = on", "pass-env", "*"),
        (
            "rqd.conf",
            "[Override]\nRQD_USE_ALL_HOST_ENV_VARS=1\n[UseHostEnvVar]\na",
            "pass-env",
            "a",
        ),
        ("rqd.conf", "[Override]\nRQD_USE_IPV6_AS_HOSTNAME = yes", "listen", "[::]:8444"),
        ("rqd.yaml", "grpc:\n cuebot_endpoints: a:1, b", "scheduler", "a:1 b:8443"),
        ("rqd.yaml", "machine:\n custom_tags: [no, 007, 64]", "tags", "no 007 64"),
        ("rqd.yaml", "x: &x {facility: a}\nmachine: {<<: *x}", "facility", "a"),
        ("rqd.yaml", "machine:\n memory_oom_margin_percentage: 100", "pressure", "off"),
        ("rqd.yaml", "machine: {override_real_values: {memory_size: 2 GiB}}", "memory", "2 GiB"),
        ("rqd.yaml", "grpc:\nrunner:\n '': ''\n shell_path: ~", "shell", "/bin/bash"),
        ("rqd.yaml", rules, "exit-rules", "rule-2=2: a,b"),
    ] {
        assert_eq!(value(&translate(name, text, &SERVER), key).unwrap(), expected, "{text}");
    }
}

#[test]
fn a_blank_value_is_named_and_leaves_the_default() {
    let sources = translate("rqd.conf", "[Override]\nOVERRIDE_CUEBOT =", &SERVER);
    assert_eq!(value(&sources, "scheduler").unwrap(), "localhost:8443");
    assert_eq!(sources.warnings, ["rqd.conf, line 2: OVERRIDE_CUEBOT is ignored: it has no value"]);
}

#[test]
fn errors_give_the_line_and_the_cause() {
    for (name, text, expected) in [
        ("rqd.conf", "\nGPU = True", "line 2: expected [Override] first"),
        ("rqd.conf", "[Override\n", "line 1: expected [section]"),
        ("rqd.conf", "[Override]\nGPU True", "line 2: expected KEY = value"),
        ("rqd.conf", "[Override]\nGPU = maybe", r#"line 2: GPU: "maybe": expected true or false"#),
        ("rqd.conf", "[Override]\nGPU = 1\ngpu = 0", "line 3: gpu repeats rqd.conf, line 2: GPU"),
        (
            "rqd.conf",
            "[Override]\nMINIMUM_IDLE = soon",
            "line 2: MINIMUM_IDLE: \"soon\": expected a time",
        ),
        (
            "rqd.conf",
            "[Override]\nRQD_NETWORK_INTERFACE = x",
            "no interface named \"x\" has an IPv4",
        ),
        ("rqd.yaml", "grpc:\n  rqd_port: 70000", "line 2: grpc.rqd_port: \"70000\": a port is"),
        (
            "rqd.yaml",
            "machine:\n  facility: [a, b]",
            "line 2: machine.facility: expected one value",
        ),
        ("rqd.yaml", "grpc:\n  rqd_port: 1\n  rqd_port: 2", "line 3: duplicate"),
        ("rqd.yaml", "runner:\n  temp_path: \"C:\\Users\"", r"as 'C:\dir'"),
        ("rqd.yaml", "runner:\n  temp_path: \"C:\\temp\"", r"as 'C:\dir'"),
        ("rqd.yaml", "runner:\n  log_exit_status_rules:\n  - name: a", "a rule needs a regex"),
        ("rqd.yaml", "logging:\n  level:\u{a0}info\n  path: a", "line 2 has a no-break space"),
        ("rqd.yaml", "some words", "line 1: expected sections"),
    ] {
        let error = load(&File::of(name, text), &[], &[]).unwrap_err();
        assert!(error.starts_with(name) && error.contains(expected), "{error}");
    }
}

#[test]
fn the_manual_names_every_key_that_is_not_used() {
    let manual = include_str!("../../../../../docs/migration.md");
    for key in [python::UNUSED, rust::UNUSED].into_iter().flatten().flat_map(|(keys, _)| *keys) {
        let name = key.trim_start_matches("Override.");
        assert!(
            manual.contains(&format!("`{name}`")) || manual.contains(&format!("`[{name}]`")),
            "{key}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, ..crate::seeded() })]

    #[test]
    fn a_damaged_file_is_read_or_refused_with_a_line(
        is_yaml: bool,
        at: prop::sample::Index,
        cut in 0..12_usize,
        noise in r#"[\[\]{}:=#'"&*\n \té0-]{0,3}"#,
    ) {
        let (name, text) = match is_yaml {
            true => ("rqd.yaml", include_str!("../../../../../tests/fixtures/rqd.yaml")),
            false => ("rqd.conf", include_str!("../../../../../tests/fixtures/rqd.conf")),
        };
        let (start, rest) = text.split_at(at.index(text.len()));
        let damaged = [start, &noise, rest.get(cut..).unwrap_or_default()].concat();
        if let Err(why) = load(&File::of(name, &damaged), &[], &[]) {
            prop_assert!(why.contains(&format!("{name}, line ")), "{why}");
        }
    }
}
