//! A daemon that one frame starts and others use, such as a licence server.

use framewarden_proto::rqd::RunFrame;

use crate::rig::*;

crate::cases! {
    Everywhere, Nothing:
        a_shared_daemon_outlives_its_starter_and_ends_after_the_last_frame,
        a_shared_daemon_is_spared_its_starters_pause_and_kill;
    Once, Nothing:
        a_shared_daemon_outlives_a_restart_that_has_forgotten_its_starter,
        the_log_of_a_frame_that_loses_another_daemon_names_it;
}

/// Shell text for a server called `name`, on a Unix socket or on `IP:PORT`, which makes the
/// file `listening`. For each line it prints one, and answers with what it keeps in its `TMPDIR`.
pub(super) fn serve(name: &str, address: &str) -> String {
    let script = r#"
        ($0, $at) = @ARGV; $| = 1;
        open F, ">$ENV{TMPDIR}/licence"; print F "granted\n"; close F;
        ($domain, $name) = place($at);
        socket L, $domain, SOCK_STREAM, 0; bind L, $name or die; listen L, 9; open F, ">listening";
        while (accept C, L) {
            while (<C>) { print "asked\n"; open F, "$ENV{TMPDIR}/licence"; syswrite C, <F> // "lost\n" }
        }"#;
    perl(script, &format!("{name} {address}"))
}

/// A client that asks at once, and again when the file `again` exists. It exits 7 without an answer.
fn ask_twice(address: &str) -> String {
    let script = r#"
        $| = 1; $SIG{PIPE} = "IGNORE"; ($domain, $name) = place($ARGV[0]);
        socket S, $domain, SOCK_STREAM, 0; connect S, $name or die;
        sub ask { syswrite S, "?\n"; $answer = <S> or exit 7; print "$_[0] $answer" }
        ask "first"; select undef, undef, undef, 0.02 until -e "again"; ask "second""#;
    format!("{}; {}", await_file("listening"), perl(script, address))
}

fn perl(script: &str, args: &str) -> String {
    let place = r"sub place { ($ip, $port) = split /:/, $_[0]; $port
        ? (AF_INET, pack_sockaddr_in($port, inet_aton($ip))) : (AF_UNIX, pack_sockaddr_un($_[0])) }";
    format!("perl -MSocket -e '{place} {script}' {args}")
}

/// Starts a frame with that server, which ends once `leave` exists, and another that is its client.
fn starter_and_client(rig: &Rig, name: &str, address: &str) -> [RunFrame; 2] {
    let text = format!("echo $TMPDIR; {} & {}", serve(name, address), await_file("leave"));
    let frames = [rig.launch(&text), rig.launch(&ask_twice(address))];
    rig.wait_for_output(&frames[1], "first granted");
    frames
}

#[track_caller]
fn assert_still_served(rig: &Rig, client: &RunFrame) {
    rig.site.touch("again");
    assert_eq!(exit(&rig.done(client)), (0, 0));
    assert_eq!(rig.output(client), ["first granted", "second granted"]);
}

fn daemons(rig: &Rig) -> usize {
    rig.site.processes().iter().filter(|found| found.read("comm") == "hserver\n").count()
}

fn a_shared_daemon_outlives_its_starter_and_ends_after_the_last_frame(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let [starter, client] = starter_and_client(&rig, "hserver", "socket");
    rig.site.touch("leave");
    assert_eq!(exit(&rig.done(&starter)), (0, 0));
    assert_has(&rig.log(&starter), "is a shared daemon, and stays");
    // By the time that this one's directory goes, the agent has had its turn at the starter's.
    let later = rig.sleeping("echo $TMPDIR; sleep 600");
    let of_later = wait_for("its directory", || rig.output(&later).pop());
    rig.keeper(&later).signal(Signal::SIGKILL);
    wait_until("a dead keeper's files to go", || !std::fs::exists(&of_later).unwrap());
    assert_still_served(&rig, &client);

    let temp_dir = rig.output(&starter).remove(0);
    wait_until("the daemon and its files to go", || {
        rig.site.keepers().is_empty() && !std::fs::exists(&temp_dir).unwrap()
    });
    assert_eq!(
        (
            rig.site.processes().iter().any(|p| p.command.contains("hserver")),
            rig.site.frame_cgroups()
        ),
        (false, vec![])
    );
}

fn a_shared_daemon_is_spared_its_starters_pause_and_kill(setup: Setup) {
    let rig = Rig::start(setup, &["--shared-daemons", "other,a-long-licence-daemon"]);
    let [starter, client] = starter_and_client(&rig, "a-long-licence-daemon", "socket");
    assert_eq!(rig.cli(&["pause", &starter.frame_id]).code, Some(0));
    let bystander = rig.sleeping("sleep 600");
    assert_still_served(&rig, &client);

    assert_eq!(exit(&rig.killed(&starter, "")), (1, 9));
    assert_eq!(rig.output_of(rig.frame(&ask_twice("socket"))).len(), 2);
    rig.killed(&bystander, "");
    wait_until("the keepers to go", || rig.site.keepers().is_empty());
}

fn a_shared_daemon_outlives_a_restart_that_has_forgotten_its_starter(setup: Setup) {
    let mut rig = Rig::start(setup, &[]);
    let [starter, client] = starter_and_client(&rig, "hserver", "socket");
    let id = rig.client.own_frame(&starter).attempt_id;
    rig.site.touch("leave");
    let history = rig.agent.state.join("history").join(id);
    wait_until("the starter to be archived", || history.exists());
    rig.crash();
    std::fs::remove_dir_all(history).unwrap();
    rig.restart();
    assert_eq!(daemons(&rig), 1);
    assert_still_served(&rig, &client);
}

fn the_log_of_a_frame_that_loses_another_daemon_names_it(setup: Setup) {
    for (address, is_killed) in [("socket".into(), false), (fresh_address().to_string(), true)] {
        let rig = Rig::start(setup, &[]);
        let [starter, client] = starter_and_client(&rig, "licd", &address);
        let bystander = rig.launch(&await_file("again"));
        if is_killed {
            rig.killed(&starter, "");
        } else {
            rig.site.touch("leave");
            assert_eq!(exit(&rig.done(&starter)), (0, 0));
        }
        rig.site.touch("again");
        assert_eq!(exit(&rig.done(&client)), (7, 0));
        assert_has(&rig.log(&client), "this frame was connected to licd");
        assert_has(&rig.log(&client), &rig.log_path(&starter).display().to_string());
        rig.done(&bystander);
        assert_eq!(rig.client.own_frame(&bystander).outcome.unwrap().notes, [""; 0]);
    }
}
