//! Schedulers that are late, down, silent or fussy.

use std::net::TcpListener;

use crate::rig::*;

crate::cases! {
    Once, Nothing:
        the_agent_waits_for_a_late_scheduler,
        the_agent_moves_past_a_dead_and_a_silent_scheduler,
        a_refused_completion_holds_up_no_other,
        a_failed_launch_frees_its_cores_before_it_is_reported;
}

fn the_agent_waits_for_a_late_scheduler(setup: Setup) {
    let (site, address) = (Site::new(setup), fresh_address());
    let mut agent = Agent::new(&site, "state", address, &[]);
    agent.start(&site);
    wait_until("a complaint", || agent.log().contains("no scheduler answers"));
    let scheduler = Scheduler::start(address);
    scheduler.next_status();
    assert_eq!(scheduler.heard().boots.len(), 1);
}

fn the_agent_moves_past_a_dead_and_a_silent_scheduler(setup: Setup) {
    let (site, silent) = (Site::new(setup), TcpListener::bind(fresh_address()).unwrap());
    let [mut first, last] = [(); 2].map(|()| Scheduler::start(fresh_address()));
    let list = format!("{},{},{}", first.address, silent.local_addr().unwrap(), last.address);
    let mut agent = Agent::new(&site, "state", first.address, &["--scheduler", &list]);
    agent.start(&site);
    let frame = site.frame(&format!("{}; exit 7", await_file("go")), 64);
    agent.client().launch(&frame).unwrap();
    first.next_status();
    assert!(last.heard().statuses.is_empty());

    first.stop();
    assert_eq!(last.next_status().frames.len(), 1);
    site.touch("go");
    assert_eq!(exit(&last.completion(&frame)), (7, 0));
}

fn a_refused_completion_holds_up_no_other(setup: Setup) {
    let rig = Rig::start(setup, &[]);
    let refused = rig.frame("exit 7");
    rig.scheduler.heard().refuse.push(refused.start_time);
    rig.send(refused.clone());
    wait_until("a second try", || rig.scheduler.heard().refusals > 1);
    assert_eq!(exit(&rig.run("exit 8")), (8, 0));

    rig.scheduler.heard().refuse.clear();
    assert_eq!(exit(&rig.done(&refused)), (7, 0));
    wait_until("every report to settle", || rig.client.own_host().undelivered_reports == 0);
    assert_eq!(rig.scheduler.heard().completions.len(), 2);
}

fn a_failed_launch_frees_its_cores_before_it_is_reported(setup: Setup) {
    let rig = Rig::start(setup, &["--failed-launch-delay", "1h"]);
    let frame = rig.launch("#!/no/interpreter");
    wait_until("the cores", || rig.client.booked_cores() == 0);
    rig.run("true");
    assert_eq!(rig.scheduler.completions_of(&frame), []);
}
