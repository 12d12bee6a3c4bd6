//! What the agent takes from its host, and gives back.

use std::fs;

use crate::rig::*;

crate::cases! {
    Once, Nothing:
        space_put_by_for_a_crowd_is_given_back,
        the_agents_heap_settings_reach_no_frame,
        an_admins_heap_settings_are_left_alone;
}

fn space_put_by_for_a_crowd_is_given_back(setup: Setup) {
    let mut rig = Rig::start(setup, &["--cores", "20"]);
    let spares = || fs::read_dir(rig.agent.state.join("spares")).unwrap().count();
    let frames: Vec<_> = (0..20).map(|_| rig.launch("sleep 300")).collect();
    assert_eq!(spares(), 4 * 20);

    let (running, ended) = frames.split_at(10);
    ended.iter().for_each(|frame| drop(rig.killed(frame, "enough")));
    ended.iter().for_each(|frame| rig.wait_until_settled(frame));
    assert_eq!(spares(), 4 * 20);

    // Their reports are all acknowledged at once.
    rig.scheduler.stop();
    running.iter().for_each(|frame| rig.client.kill(frame, "enough").unwrap());
    wait_until("their ends", || rig.client.booked_cores() == 0);
    rig.scheduler.resume();
    wait_until("the spares to go", || spares() == 4 * 8);
}

fn the_agents_heap_settings_reach_no_frame(setup: Setup) {
    let rig = Rig::start(setup, &["--pass-env", "*"]);
    let at_start = fs::read(format!("/proc/{}/environ", rig.agent.pid())).unwrap();
    assert_has(&String::from_utf8_lossy(&at_start), "GLIBC_TUNABLES=glibc.malloc.tcache_count=0");
    assert_eq!(heap_settings(&rig), ["[] [] hunter2"]);
}

fn an_admins_heap_settings_are_left_alone(setup: Setup) {
    let rig = Rig::started_by(Site::new(setup), &["--pass-env", "*"], |site, args| {
        site.wrapped(&["env", "MALLOC_ARENA_MAX=4"], args)
    });
    assert_eq!(heap_settings(&rig), ["[4] [] hunter2"]);
}

fn heap_settings(rig: &Rig) -> Vec<String> {
    rig.output_of(rig.frame("echo \"[$MALLOC_ARENA_MAX] [$GLIBC_TUNABLES] $AGENT_SECRET\""))
}
