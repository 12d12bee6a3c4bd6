//! Settings from flags, variables and a file.

use std::fs;

use crate::rig::*;

crate::cases! {
    Once, Nothing:
        a_flag_beats_a_variable_which_beats_the_file,
        show_gives_each_origin_and_loads_back_from_anywhere,
        config_and_job_files_are_read_as_windows_saves_them,
        check_says_what_it_read_and_what_cannot_work,
        short_help_leaves_tuning_to_the_long,
        a_bad_setting_stops_the_start_with_the_reason;
}

fn a_flag_beats_a_variable_which_beats_the_file(setup: Setup) {
    let site = Site::new(setup);
    fs::write(site.path("a.toml"), "cores = 1\nmemory = '300M'\nfacility = 'file'\n").unwrap();
    let rig = Rig::started_by(site, &["--config", "a.toml", "--cores", "3"], |site, args| {
        let mut command = site.command(args);
        command
            .env("FRAMEWARDEN_CORES", "2")
            .env("FRAMEWARDEN_MEMORY", "400M")
            .env("FRAMEWARDEN_FACILTY", "x");
        command
    });
    let host = rig.client.host().host.unwrap();
    assert_eq!((host.cores_per_proc, host.total_mem, &*host.facility), (300, 400 * MIB, "file"));
    assert_has(&rig.agent.log(), "did you mean FRAMEWARDEN_FACILITY?");
}

/// The lines of `config show`, without their padding.
pub(super) fn shown(finished: &Finished) -> Vec<String> {
    assert_eq!(finished.code, Some(0), "{finished:?}");
    finished.out.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

/// As PowerShell's `>` writes it.
pub(super) fn utf16(text: &str) -> Vec<u8> {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn show_gives_each_origin_and_loads_back_from_anywhere(setup: Setup) {
    let site = Site::new(setup);
    fs::write(site.path("a.toml"), "cores = 1\nstate-dir = 'state'\nmemory = '1G'\n").unwrap();
    let mut show = site.command(&["config", "show", "--config", "a.toml", "--tags", "a,b"]);
    let first: Finished = show.env("FRAMEWARDEN_MEMORY", "400M").output().unwrap().into();
    let lines = shown(&first);
    let quote = if cfg!(windows) { '\'' } else { '"' };
    for line in [
        "cores = 1 # a.toml, line 1: cores",
        &format!(
            "state-dir = {quote}{}{quote} # a.toml, line 2: state-dir",
            site.path("state").display()
        ),
        r#"memory = "400M" # FRAMEWARDEN_MEMORY"#,
        r#"tags = ["a", "b"] # --tags"#,
        "timestamps = true # default",
        "# prolog is not set # default",
    ] {
        assert!(lines.iter().any(|shown| shown == line), "no {line} in {lines:#?}");
    }

    fs::create_dir(site.path("elsewhere")).unwrap();
    fs::write(site.path("elsewhere/b.toml"), &first.out).unwrap();
    let again = shown(&site.output(&["config", "show", "--config", "elsewhere/b.toml"]));
    let setting = |line: &String| line.rsplit_once(" # ").unwrap().0.to_owned();
    assert!(again.iter().map(setting).eq(lines.iter().map(setting)), "{again:#?}");
}

fn config_and_job_files_are_read_as_windows_saves_them(setup: Setup) {
    let site = Site::new(setup);
    fs::write(site.path("a.toml"), utf16("# Caf\u{e9}\nmemory = '300 MiB '\n")).unwrap();
    let job = "Frames = '1-2'\ncommand = '''\n>out.#IFRAME# echo #IFRAME#\ntrue\n'''\n";
    fs::write(site.path("job.toml"), utf16(job)).unwrap();
    let ran = site.output(&["run", "job.toml"]);
    assert_eq!((ran.code, &*site.read("out.2")), (Some(0), "2\n"), "{ran:?}");
    let rig = Rig::at(site, &["--config", "a.toml"]);
    assert_eq!(rig.client.host().host.unwrap().total_mem, 300 * MIB);
}

fn a_bad_setting_stops_the_start_with_the_reason(setup: Setup) {
    let site = Site::new(setup);
    fs::write(site.path("typo.toml"), "cores = 1\nmemroy = '1G'\n").unwrap();
    let taken = std::net::TcpListener::bind(fresh_address()).unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let free = fresh_address().to_string();
    let serve = |flags: &[&str]| site.output(&[&["serve", "--state-dir", "state"], flags].concat());
    let with_variable = site.command(&["serve"]).env("FRAMEWARDEN_CORES", "many").output().unwrap();
    for (finished, why) in [
        (
            serve(&["--config", "typo.toml"]),
            "typo.toml, line 2: unknown key \"memroy\"; did you mean \"memory\"?",
        ),
        (serve(&["--config", "absent.toml"]), "cannot read absent.toml"),
        (serve(&["--memory", "16"]), "needs a unit"),
        (serve(&["--report-interval", "0"]), "the least is 10ms"),
        (serve(&["--allow", "10.0.0.0/33"]), "expected an address or a network"),
        (
            serve(&["--fallback-user", "root"]),
            if cfg!(unix) { "fallback-user root is root" } else { "no use on Windows" },
        ),
        (serve(&["--scratch-dir", "typo.toml/below"]), "choose another scratch-dir"),
        (serve(&["--ulimit", "stack=64"]), "needs a unit"),
        #[cfg(unix)]
        (serve(&["--config", "/dev/zero"]), "is larger than 1 MiB"),
        #[cfg(unix)]
        (site.output(&["run", "/dev/zero"]), "is larger than 1 MiB"),
        (
            serve(&["--listen", &taken]),
            if cfg!(unix) { "Address already in use" } else { "os error 10048" },
        ),
        (
            serve(&["--listen", &free, "--hostname", "127.0.0.1"]),
            "the scheduler could not reach it",
        ),
        (site.output(&["serve", "--state-dir", "typo.toml/state"]), "--state-dir"),
        (with_variable.into(), "FRAMEWARDEN_CORES: \"many\""),
    ] {
        assert_ne!(finished.code, Some(0));
        assert_has(&finished.err, why);
    }
}

fn check_says_what_it_read_and_what_cannot_work(setup: Setup) {
    let site = Site::new(setup);
    let check = |file: &str, text: &str, variable: &str| {
        fs::write(site.path(file), text).unwrap();
        let mut command = site.command(&["config", "check", "--config", file]);
        Finished::from(command.env(variable, "4G").output().unwrap())
    };
    let good = check("a.toml", "cores = 1", "FRAMEWARDEN_MEMORY");
    assert_eq!(good.code, Some(0), "{good:?}");
    assert_has(&good.out, "Read a.toml. With flags and variables, these are set: cores, memory");

    let mistakes = [
        ("shell = '/bin/bassh'", "A", "the shell /bin/bassh does not exist"),
        ("allow-users = ['nosuchuser']", "A", "no user nosuchuser"),
        ("", "FRAMEWARDEN_MEMROY", "did you mean FRAMEWARDEN_MEMORY?"),
        ("nimby-hours = ['Mon,Wed 08:00-19:00']", "A", "Mon 08:00-19:00,Wed 08:00-19:00"),
        #[cfg(unix)]
        ("prolog = 'touch ran; if then'", "A", "the shell cannot read `prolog`"),
    ];
    for (text, variable, why) in mistakes {
        let said = check("a.toml", text, variable);
        assert_ne!(said.code, Some(0), "{said:?}");
        assert_has(&said.err, why);
    }
    assert!(!site.path("ran").exists());

    let appended = "[Override]\nRQD_BECOME_JOB_USER=1\n[UseHostEnvVar]\nOCIO\nOVERRIDE_CUEBOT=head";
    let said = check("rqd.conf", appended, "A").err;
    assert_has(&said, "line 5: OVERRIDE_CUEBOT is below [UseHostEnvVar]");
    assert!(said.contains("[Override]") && !said.contains("OCIO"), "{said}");
}

fn short_help_leaves_tuning_to_the_long(setup: Setup) {
    let site = Site::new(setup);
    for (command, common, rare) in
        [(&[][..], "serve", "reconcile"), (&["serve"], "--scheduler", "--stuck-after")]
    {
        let [short, long] =
            ["-h", "--help"].map(|flag| site.output(&[command, &[flag]].concat()).out);
        assert!(short.contains(common) && !short.contains(rare) && long.contains(rare), "{short}");
    }
}
