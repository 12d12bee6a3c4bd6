//! Settings from flags, variables and a file.

use std::fs;

use crate::rig::*;

crate::cases! {
    Once, Nothing:
        a_flag_beats_a_variable_which_beats_the_file,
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

fn a_bad_setting_stops_the_start_with_the_reason(setup: Setup) {
    let site = Site::new(setup);
    fs::write(site.path("typo.toml"), "cores = 1\nmemroy = '1G'\n").unwrap();
    let taken = std::net::TcpListener::bind(fresh_address()).unwrap();
    let (taken, free) = (taken.local_addr().unwrap().to_string(), fresh_address().to_string());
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
        (serve(&["--fallback-user", "root"]), "fallback-user root is root"),
        (serve(&["--scratch-dir", "absent"]), "choose another scratch-dir"),
        (serve(&["--listen", &taken]), "Address already in use"),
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
