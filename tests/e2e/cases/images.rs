//! What is particular to frames in images. The behavioural cases run in them too.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
};

use framewarden_proto::{
    rqd::RunFrame,
    v1::{FrameState, LaunchRequest},
};
use tonic::Code;

use crate::rig::{images::IMAGE, *};

crate::cases! {
    Everywhere, Images:
        a_frame_has_the_images_files_and_its_users_rights_and_no_more,
        the_os_chooses_the_image_and_a_job_may_name_only_what_is_allowed,
        the_runtime_sees_nothing_of_the_request,
        a_runtimes_failure_is_a_failed_launch_and_a_commands_125_is_its_own,
        a_pull_is_logged_and_can_be_killed_or_time_out,
        no_container_or_volume_is_left_after_any_ending,
        a_removal_that_hangs_delays_no_report,
        a_removal_that_fails_is_tried_again,
        home_can_be_written_to_and_is_the_real_one_where_that_is_mounted,
        the_log_names_the_images_id_and_what_does_not_reach_the_frame,
        a_tag_that_has_moved_is_pulled_at_a_start_and_a_reload,
        stopping_a_container_ends_its_frame_as_the_hosts_fault,
        what_is_mounted_below_a_read_only_mount_is_read_only_too,
        a_container_gets_its_gpus_with_all_of_the_driver,
        a_typed_launch_may_name_only_an_image_that_is_allowed,
        run_takes_an_image,
        opencues_docker_configs_run_a_frame,
        doctor_checks_the_runtime_and_the_images;
}

/// This host has no GPU, so their flags go no further.
const RECORD_CALLS: &str = r#"{ echo "$@"; env; } >> $TMPDIR/calls
    for word; do shift; case $word in --gpus=* | --device=*) ;; *) set -- "$@" "$word" ;; esac; done"#;

fn in_image(rig: &Rig, image: &str, command: &str) -> RunFrame {
    let mut frame = rig.frame(command);
    frame.environment.insert("FRAMEWARDEN_IMAGE".into(), image.into());
    frame
}

/// A script with the runtime's name, which runs `before` and then the runtime.
fn wrap_runtime(site: &Site, before: &str) -> String {
    let runtime = images::runtime().unwrap();
    let path = site.path(runtime.file_name().unwrap().to_str().unwrap());
    fs::write(&path, format!("#!/bin/sh\n{before}\nexec {} \"$@\"\n", runtime.display())).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path.display().to_string()
}

fn a_frame_has_the_images_files_and_its_users_rights_and_no_more(setup: Setup) {
    let facts = "cat /image-marker; id -un; echo $FROM_IMAGE $PATH; grep -E 'NoNewPrivs|CapEff' /proc/self/status | cut -f2";
    let rig = Rig::start(setup, &[]);
    let mut frame = rig.frame(&format!("{facts}; touch $TMPDIR/a here"));
    frame.environment.insert("PATH".into(), "/job/bin".into());
    let no_capabilities = "0000000000000000";
    let expected =
        ["in the image", ALICE.name, "yes /image/bin:/usr/bin:/job/bin", no_capabilities, "1"];
    assert_eq!(rig.output_of(frame.clone())[..5], expected);
    assert!(rig.site.path("here").exists());
    assert_eq!(rig.client.own_frame(&frame).image, IMAGE);
    let device = rig.output_of(rig.frame("test -c /image-device && ! head -c 1 /image-device"));
    assert_has(&device[0], "Permission denied");

    let as_root = Rig::start(setup, &["--run-as", "agent"]);
    assert_eq!(
        as_root.output_of(as_root.frame(facts))[1..],
        ["root", "yes /image/bin:/usr/bin", no_capabilities, "1"]
    );
    let privileged = Rig::start(setup, &["--container-privileged", "true"]);
    let printed = privileged.output_of(privileged.frame(facts));
    assert_eq!([&printed[1], &printed[4]], [ALICE.name, "0"]);
}

fn the_os_chooses_the_image_and_a_job_may_name_only_what_is_allowed(setup: Setup) {
    let pulled = format!("{}/pull/", images::registry());
    let listed = format!("centos7=localhost/absent,rocky9={IMAGE}");
    let flags = ["--images", &listed, "--allow-images", &format!("{pulled}*")];
    let rig = Rig::started_by(Site::new(setup), &flags, |site, args| {
        let mut command = site.command(args);
        command.env_remove("FRAMEWARDEN_DEFAULT_IMAGE");
        command
    });
    assert_eq!(rig.scheduler.next_status().host.unwrap().attributes["SP_OS"], "centos7,rocky9");
    let for_os = |os: &str| RunFrame { os: os.into(), ..rig.frame("cat /image-marker") };
    assert_eq!(rig.output_of(for_os("rocky9")), ["in the image"]);
    assert_has(
        rig.client.launch(&for_os("irix")).unwrap_err().message(),
        "it offers centos7,rocky9",
    );

    for name in ["docker.io/library/ubuntu", "--privileged", &format!("{pulled}a -v /:/host")] {
        let refusal = rig.client.launch(&in_image(&rig, name, "true")).unwrap_err();
        assert_eq!(refusal.code(), Code::InvalidArgument, "{name}");
    }
    let own = format!("{pulled}own-{}", fastrand::u32(..));
    let printed = rig.output_of(in_image(&rig, &own, "cat /image-marker"));
    assert_eq!([&printed[0], printed.last().unwrap()], [&format!("Pulling {own}"), "in the image"]);
    assert!(printed.len() > 2, "{printed:?}");
}

fn the_runtime_sees_nothing_of_the_request(setup: Setup) {
    let site = Site::new(setup);
    fs::write(site.path("config.json"), r#"{"proxies": {"default": {"ftpProxy": "secret"}}}"#)
        .unwrap();
    let runtime = wrap_runtime(
        &site,
        &format!("{RECORD_CALLS}; export DOCKER_CONFIG=$TMPDIR ftp_proxy=secret"),
    );
    let rig = Rig::at(site, &["--container-runtime", &runtime, "--gpus", "2"]);
    let mut frame =
        RunFrame { num_gpus: 2, ..rig.frame("echo $DOCKER_HOST ${ftp_proxy-from-the-job}") };
    frame.environment.insert("DOCKER_HOST".into(), "tcp://from-the-job".into());
    assert_eq!(rig.output_of(frame), ["tcp://from-the-job from-the-job"]);

    let calls = rig.site.read("calls");
    assert!(
        calls.contains("run --detach")
            && !calls.contains("from-the-job")
            && !calls.contains("--privileged"),
        "{calls}"
    );
    assert!(
        calls.contains("--gpus=\"device=0,1\"")
            || calls.contains("gpu=0 --device=nvidia.com/gpu=1"),
        "{calls}"
    );

    assert_has(&rig.failure_in("/etc/apt"), "cannot enter the working directory");
}

fn a_runtimes_failure_is_a_failed_launch_and_a_commands_125_is_its_own(setup: Setup) {
    let site = Site::new(setup);
    let runtime =
        wrap_runtime(&site, "[ ! -e $TMPDIR/down ] || { echo the daemon is down >&2; exit 125; }");
    let rig = Rig::at(
        site,
        &[
            "--container-runtime",
            &runtime,
            "--allow-images",
            "*",
            "--hold-after-failed-launches",
            "1",
        ],
    );
    assert_eq!(
        [125, 126, 127].map(|code| exit(&rig.run(&format!("exit {code}")))),
        [(125, 0), (126, 0), (127, 0)]
    );
    assert_eq!(exit(&rig.run("ulimit -c 0; kill -SEGV $$")), (1, 11));

    let failure = |rig: &Rig, frame: RunFrame| {
        let report = rig.done(&rig.send(frame));
        assert_eq!(
            (exit(&report), attribute(&report, "launch_failure")),
            ((256, 0), "image_unusable")
        );
        attribute(&report, "evidence").to_owned()
    };
    let absent = in_image(&rig, &format!("{}/absent", images::registry()), "true");
    assert_has(&failure(&rig, absent.clone()), "the pull failed");
    assert_has(&rig.log(&absent), "manifest unknown");
    assert_eq!(rig.client.own_host().holds, []);

    rig.site.touch("down");
    assert_has(&failure(&rig, rig.frame("true")), "the daemon is down");
    assert_has(&rig.client.own_host().holds[0].reason, "launches keep failing");

    let without_shell = Rig::start(setup, &["--container-shell", "/no/shell"]);
    assert_has(&failure(&without_shell, without_shell.frame("true")), "/no/shell");
    wait_until("the container to go", || without_shell.site.containers().is_empty());
}

fn a_pull_is_logged_and_can_be_killed_or_time_out(setup: Setup) {
    let hung = format!("{}/hang/render", images::registry());
    let rig = Rig::start(setup, &["--allow-images", "*", "--kill-grace", "1h"]);
    let frame = rig.send(in_image(&rig, &hung, "true"));
    rig.wait_for_output(&frame, &format!("Pulling {hung}"));
    assert_eq!(rig.client.state(&frame), FrameState::Preparing);
    let report = rig.killed(&frame, "no longer wanted");
    assert_eq!((exit(&report), attribute(&report, "cause")), ((1, 9), "user_request"));

    let impatient = Rig::start(setup, &["--allow-images", "*", "--pull-timeout", "2s"]);
    let report = impatient.done(&impatient.send(in_image(&impatient, &hung, "true")));
    assert_eq!(exit(&report), (256, 0));
    assert_has(attribute(&report, "evidence"), "was not pulled and started within 2s");
    assert!(!Process::all().any(|process| process.command.ends_with(&format!("pull -- {hung}"))));
}

fn no_container_or_volume_is_left_after_any_ending(setup: Setup) {
    let mut rig = Rig::start(setup, &["--container-mounts", "type=volume,target=/cache"]);
    let start = |rig: &Rig| {
        let frame = rig.sleeping("sleep 600");
        let [name] = &rig.site.containers()[..] else { panic!("not one container") };
        let volume = rig.site.ask_runtime(&[
            "container",
            "inspect",
            "--format",
            "{{range .Mounts}}{{.Name}}{{end}}",
            name,
        ]);
        assert_has(&rig.site.ask_runtime(&["volume", "ls"]), volume.trim());
        (frame, volume)
    };
    let is_gone = |rig: &Rig, volume: &str| {
        rig.site.containers().is_empty()
            && !rig.site.ask_runtime(&["volume", "ls"]).contains(volume.trim())
    };

    let (frame, volume) = start(&rig);
    rig.crash_and_restart();
    assert_eq!(rig.client.state(&frame), FrameState::Running);
    assert_eq!(exit(&rig.killed(&frame, super::OVERBOARD)), (33, 9));
    wait_until("both to go", || is_gone(&rig, &volume));

    let (frame, volume) = start(&rig);
    let keeper = rig.keeper(&frame);
    rig.crash();
    keeper.signal(Signal::SIGKILL);
    rig.restart();
    assert_eq!(exit(&rig.done(&frame)), (286, 0));
    wait_until("both to go", || is_gone(&rig, &volume));

    let (_, volume) = start(&rig);
    rig.crash();
    fs::remove_dir_all(&rig.agent.state).unwrap();
    rig.restart();
    wait_until("the sweep", || is_gone(&rig, &volume));
}

fn a_removal_that_hangs_delays_no_report(setup: Setup) {
    let site = Site::new(setup);
    let stall =
        "[ $1 != rm ] || { touch $TMPDIR/removing; until [ -e $TMPDIR/go ]; do sleep 0.1; done; }";
    let runtime = wrap_runtime(&site, stall);
    let rig = Rig::at(site, &["--container-runtime", &runtime]);
    let frame = rig.launch("true");
    wait_until("the removal", || rig.site.path("removing").exists());
    assert_eq!(exit(&rig.done(&frame)), (0, 0));
    rig.site.touch("go");
    wait_until("the container to go", || rig.site.containers().is_empty());
}

fn a_removal_that_fails_is_tried_again(setup: Setup) {
    let site = Site::new(setup);
    let runtime = wrap_runtime(&site, "[ $1 != rm ] || [ -e $TMPDIR/mended ] || exit 125");
    let rig = Rig::at(site, &["--container-runtime", &runtime]);
    assert_eq!((exit(&rig.run("true")), rig.site.containers().len()), ((0, 0), 1));
    rig.site.touch("mended");
    wait_until("the container to go", || rig.site.containers().is_empty());
}

fn a_typed_launch_may_name_only_an_image_that_is_allowed(setup: Setup) {
    let (site, own) = (Site::new(setup), format!("localhost/own-{}", fastrand::u32(..)));
    site.ask_runtime(&["tag", IMAGE, &own]);
    let rig = Rig::at(site, &["--allow-images", &own]);
    let start = |image: &str| {
        let request = rig.site.request("test -e /image-marker");
        rig.client.start(&LaunchRequest { image: image.into(), ..request })
    };
    let ended = rig.client.ending(&start(&own).unwrap().attempt_id);
    assert_eq!((ended.image, ended.outcome.unwrap().exit_status), (own, 0));
    assert_has(start("localhost/other").unwrap_err().message(), "allow-images");
}

fn home_can_be_written_to_and_is_the_real_one_where_that_is_mounted(setup: Setup) {
    const WRITES: &str = "ls -A ~; mkdir -p ~/.cache/app && echo ~";
    let home = format!("/home/{}", ALICE.name);
    let rig = Rig::start(setup, &[]);
    for _ in 0..2 {
        assert_eq!(rig.output_of(rig.frame(WRITES)), [&*home]);
    }
    let mut greedy = rig.frame("! test -w /etc");
    greedy.environment.insert("HOME".into(), "/etc".into());
    rig.output_of(greedy);
    let as_root = Rig::start(setup, &["--run-as", "agent"]);
    assert_eq!(as_root.output_of(as_root.frame(WRITES)), ["/root"]);

    let site = Site::new(setup);
    let real = site.path("homes").join(ALICE.name);
    fs::create_dir_all(real.join("mine")).unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o777)).unwrap();
    let mount = format!("{}:/home:z", site.path("homes").display());
    let rig = Rig::at(site, &["--container-mounts", &mount]);
    assert_eq!(rig.output_of(rig.frame(WRITES)), ["mine", &home]);
    assert!(real.join(".cache/app").exists());
    assert_eq!(real.metadata().unwrap().uid(), 0, "the real home changed hands");

    let mut run = rig.site.command(&["run", "--image", IMAGE, "--", "touch ~/a && echo ~ > home"]);
    let run = Finished::from(run.env("HOME", "/users/me").output().unwrap());
    assert_eq!(rig.site.read("home"), "/users/me\n", "{run:?}");
}

fn the_log_names_the_images_id_and_what_does_not_reach_the_frame(setup: Setup) {
    let flags = ["--container-flags=--hostname=other", "--container-flags=--env=FLAG=arrives"];
    let rig = Rig::start(setup, &flags);
    let frame = rig.frame("echo $FLAG");
    assert_eq!(rig.output_of(frame.clone()), ["arrives"]);
    let id = rig.site.ask_runtime(&["image", "inspect", "--format", "{{.Id}}", IMAGE]);
    let log = rig.log(&frame);
    assert_has(&log, &format!("Image: {IMAGE} is {}", id.trim()));
    assert_has(&log, r#"Image: its ENTRYPOINT ["false"] is not run"#);
    assert_has(&log, "Image: --hostname cannot reach a frame");
    rig.agent.wait_to_say("container-flags: --hostname cannot reach a frame");
}

fn a_tag_that_has_moved_is_pulled_at_a_start_and_a_reload(setup: Setup) {
    let site = Site::new(setup);
    let [old, name] = ["other".into(), format!("moved-{}", fastrand::u32(..))]
        .map(|name: String| format!("{}/pull/{name}", images::registry()));
    site.ask_runtime(&["pull", &old]);
    site.ask_runtime(&["tag", &old, &name]);
    let rig = Rig::at(site, &["--default-image", &name]);
    let check_pulled = |times| {
        wait_until("the pull", || rig.agent.log().matches("pulled the image").count() == times);
        assert_eq!(rig.output_of(rig.frame("echo $FROM_IMAGE")), ["yes"]);
    };
    check_pulled(1);

    rig.site.ask_runtime(&["tag", &old, &name]);
    let frame = rig.frame("echo $FROM_IMAGE");
    assert_eq!(rig.output_of(frame.clone()), ["other"]);
    assert!(!rig.log(&frame).contains("ENTRYPOINT"));
    Process::signal_pid(rig.agent.pid(), Signal::SIGHUP);
    check_pulled(2);
}

fn stopping_a_container_ends_its_frame_as_the_hosts_fault(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let frame = rig.sleeping("sleep 600");
    rig.site.ask_runtime(&["stop", &rig.site.containers()[0]]);
    let report = rig.done(&frame);
    assert_eq!((exit(&report), attribute(&report, "cause")), ((286, 9), "shutdown"));
    assert_has(attribute(&report, "evidence"), "its container was stopped");
    assert_eq!(rig.sleepers(), 0);
    wait_until("the container to go", || rig.site.containers().is_empty());
}

fn what_is_mounted_below_a_read_only_mount_is_read_only_too(setup: Setup) {
    let site = Site::new(setup);
    let apps = site.path("apps").display().to_string();
    let (whole, cache) = (format!("{apps}:/apps:ro"), format!("{apps}/cache:/apps/cache"));
    let mount = r#"for name in 'a share' cache; do mkdir -p "apps/$name" &&
        mount -t tmpfs tmpfs "apps/$name" && touch "apps/$name/old"; done; exec "$@""#;
    let flags = ["--container-mounts", &whole, "--container-mounts", &cache];
    let rig = Rig::started_by(site, &flags, |site, args| {
        site.wrapped(&["unshare", "--mount", "sh", "-c", mount, "sh"], args)
    });
    let text = "for dir in /apps/*; do touch \"$dir/new\" 2>/dev/null; done; ls /apps/*/*";
    let files = ["/apps/a share/old", "/apps/cache/new", "/apps/cache/old"];
    assert_eq!(rig.output_of(rig.frame(text)), files);
}

/// The runtime is named `docker`, whichever it is.
fn a_container_gets_its_gpus_with_all_of_the_driver(setup: Setup) {
    let is_podman = images::runtime().unwrap().ends_with("podman");
    let other = format!("{}/pull/other", images::registry());
    let check = |more: &[&str], image: &str, told: &str, asked: [&str; 2]| {
        let site = super::gpus::site_with_driver(setup);
        let docker = site.path("docker").display().to_string();
        fs::rename(wrap_runtime(&site, RECORD_CALLS), &docker).unwrap();
        let flags = [&["--container-runtime", &docker, "--allow-images", &other], more].concat();
        let rig = Rig::started_by(site, &flags, super::gpus::serve);
        let text = "echo $CUE_GPU_CORES $CUDA_VISIBLE_DEVICES $NVIDIA_DRIVER_CAPABILITIES";
        let printed = rig.output_of(RunFrame { num_gpus: 2, ..in_image(&rig, image, text) });
        assert_eq!(printed.last().unwrap(), &format!("0,1 GPU-fake-0,GPU-fake-2 {told}"));
        assert_has(&rig.site.read("calls"), asked[usize::from(is_podman)]);
    };
    let all = ["--gpus=all", "--device=nvidia.com/gpu=all"];
    let own = ["device=GPU-fake-0,GPU-fake-2", "--device=nvidia.com/gpu=GPU-fake-2"];
    check(&[], IMAGE, "all", all);
    check(&["--confine-gpus", "true"], &other, "compute", own);
    check(&["--container-flags=--env=NVIDIA_DRIVER_CAPABILITIES=video"], IMAGE, "video", all);
}

fn run_takes_an_image(setup: Setup) {
    let site = Site::new(setup);
    let text = "cat /image-marker > out-#IFRAME#; ! touch /apt/x && test -d /apt/sources.list.d";
    let run = site.output(&[
        "run",
        "--image",
        IMAGE,
        "--mount",
        "/etc/apt:/apt:ro",
        "--frames",
        "1-2",
        "--",
        text,
    ]);
    assert_eq!((run.code, site.read("out-2")), (Some(0), "in the image\n".into()), "{run:?}");
    wait_until("the containers to go", || site.containers().is_empty());
}

/// With the keys, the image names and the shapes of OpenCue's samples.
fn opencues_docker_configs_run_a_frame(setup: Setup) {
    let site = Site::new(setup);
    let share = site.path("share").display().to_string();
    fs::create_dir(&share).unwrap();
    fs::write(site.path("share/scene"), "on the share\n").unwrap();
    let python = format!(
        "[Override]\nRQD_BECOME_JOB_USER=True\nRQD_PREPEND_TIMESTAMP=1\n[docker.config]\nRUN_ON_DOCKER=True\nDOCKER_SHELL_PATH=/usr/bin/sh\n\
         DOCKER_GPU_MODE=False\n[docker.mounts]\nNET=type:bind,source:{share},target:/net,bind-propagation:rprivate\n\
         [docker.images]\ncentos7=centos7.3:latest\nrocky9=rocky9.3:latest\n"
    );
    let rust = format!(
        "runner:\n  run_as_user: true\n  run_on_docker: true\n  docker_images:\n    rocky9: \"rocky9.3:latest\"\n  docker_mounts:\n    \
         - target: \"/net\"\n      source: \"{share}\"\n      typ: \"bind\"\n      bind_propagation: \"rprivate\"\n"
    );
    site.ask_runtime(&["tag", IMAGE, "rocky9.3:latest"]);
    for (file, text) in [("rqd.conf", python), ("rqd.yaml", rust)] {
        let own = Site::new(setup);
        fs::write(own.path(file), text).unwrap();
        let rig = Rig::at(own, &["--config", file]);
        let frame =
            RunFrame { os: "rocky9".into(), ..rig.frame("cat /image-marker /net/scene; id -un") };
        assert_eq!(rig.output_of(frame.clone()), ["in the image", "on the share", ALICE.name]);
        assert_eq!(rig.client.own_frame(&frame).image, "rocky9.3:latest");
    }
}

fn doctor_checks_the_runtime_and_the_images(setup: Setup) {
    let site = Site::new(setup);
    let finding = |flags: &[&str], subject: &str| {
        let listen = fresh_address().to_string();
        let report = site.output(
            &[
                &["doctor", "--listen", &listen, "--scheduler", "none", "--state-dir", "state"],
                flags,
            ]
            .concat(),
        );
        let line = report.out.lines().find(|line| line.contains(subject)).map(String::from);
        line.unwrap_or_else(|| panic!("{report:?}"))
    };
    assert!(finding(&[], " runtime ").starts_with("ok") && finding(&[], IMAGE).starts_with("ok"));
    assert!(finding(&["--images", "a=localhost/absent"], "localhost/absent").starts_with("warn"));
    assert!(finding(&["--container-runtime", "/no/docker"], "/no/docker").starts_with("FAIL"));
    assert!(finding(&["--container-flags=--memory=1g"], "--memory cannot").starts_with("warn"));

    let refuse = "[ $1 != run ] || { echo cgroups in hybrid mode not supported >&2; exit 126; }";
    let refused = finding(&["--container-runtime", &wrap_runtime(&site, refuse)], IMAGE);
    assert!(refused.starts_with("FAIL") && refused.contains("use runc"), "{refused}");
}
