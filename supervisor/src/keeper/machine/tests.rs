//! The keeper's decisions, on a clock that only the test moves.

use std::time::Duration;

use super::{
    Action, Activity, Daemons, Event, Leftover, Machine, Now, Step, TreeAction,
    closing::{LOG_TIMEOUT, SNAPSHOT_TIMEOUT, STORE_RETRY, TIDY_TIMEOUT},
    running::TEMP_DIR_TIMEOUT,
};
use crate::{
    Bytes, Ending, Engine, Exit, Image, Kill, KillCause, LaunchFault, OomClaim, Outcome,
    ProcessUsage, Prolog, Spec, Usage, link::DesiredState, memory::MemorySnapshot,
    store::KILL_RECORD_TIMEOUT,
};

const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);
const SIGKILL: Action = Action::Tree(TreeAction::Kill);
const SIGTERM: Action = Action::Tree(TreeAction::AskToStop);

/// A driver whose every action succeeds in silence. Each method returns the actions it led to.
struct Simulation<'a> {
    machine: Machine<'a>,
    now: Now,
    daemons: Daemons,
    is_disk_hung: bool,
}

impl<'a> Simulation<'a> {
    fn new(spec: &'a Spec) -> Self {
        let now = Now::read();
        let mut simulation = Self {
            machine: Machine::new(spec, now),
            now,
            daemons: Daemons::Gone,
            is_disk_hung: false,
        };
        simulation.desire(|_| ());
        simulation
    }

    /// With the first step running, and the keeper's memory locked.
    fn running(spec: &'a Spec) -> Self {
        let mut simulation = Self::new(spec);
        simulation.prepare();
        simulation.tell(Event::Spawned(7));
        assert_eq!(simulation.wait(SECOND), [Action::LockMemory]);
        simulation
    }

    fn prepare(&mut self) -> Vec<Action> {
        let mut actions = self.tell(Event::LogOpened);
        actions.extend(self.tell(Event::Prepared));
        actions
    }

    fn tell(&mut self, event: Event) -> Vec<Action> {
        self.machine.handle_event(event, self.now);
        self.wait(Duration::ZERO)
    }

    fn desire(&mut self, change: impl FnOnce(&mut DesiredState)) -> Vec<Action> {
        let mut desired = DesiredState::default();
        change(&mut desired);
        self.tell(Event::Desired(desired.into()))
    }

    fn send_kill(&mut self, cause: KillCause) -> Vec<Action> {
        self.desire(|desired| {
            desired.kill = Some(Kill::new(cause, "a test", ""));
            desired.is_kill_recorded = true;
        })
    }

    fn exit(&mut self, exit: Exit) -> Vec<Action> {
        self.tell(Event::LeaderExited { exit, remaining: Vec::new() })
    }

    fn wait(&mut self, time: Duration) -> Vec<Action> {
        let end = self.now.monotonic + time;
        let mut actions = Vec::new();
        loop {
            while let Some(action) = self.machine.poll_action(self.now) {
                match action {
                    Action::Tidy(_) if !self.is_disk_hung => {
                        self.machine.handle_event(Event::Tidied(Vec::new()), self.now);
                    }
                    Action::CheckDaemons => {
                        self.machine.handle_event(Event::Daemons(self.daemons), self.now);
                    }
                    action => actions.push(action),
                }
            }
            let next = self.machine.next_timeout().filter(|at| *at <= end);
            let step = next.unwrap_or(end).saturating_duration_since(self.now.monotonic);
            self.now.monotonic += step;
            self.now.wall += step;
            if next.is_none() {
                return actions;
            }
            self.machine.handle_timeout(self.now);
        }
    }

    /// Empties the tree and closes the log.
    fn outcome(&mut self) -> Outcome {
        self.tell(Event::TreeEmpty(Box::default()));
        self.wait(SNAPSHOT_TIMEOUT);
        self.tell(Event::LogClosed(None));
        self.machine.state().outcome.unwrap()
    }

    fn cause(&mut self) -> KillCause {
        match self.outcome().ending {
            Ending::Killed { kill, .. } => kill.cause,
            other => panic!("{other:?}"),
        }
    }

    fn fault(&mut self) -> LaunchFault {
        match self.outcome().ending {
            Ending::NotStarted(failure) => failure.fault,
            other => panic!("{other:?}"),
        }
    }
}

fn spec(change: impl FnOnce(&mut Spec)) -> Spec {
    let mut spec = Spec::new("render", "log");
    spec.leftover_timeout = Duration::ZERO;
    change(&mut spec);
    spec
}

fn with_prolog(spec: &mut Spec) {
    spec.prolog = Some(Prolog::new("sync", Vec::new(), 60 * SECOND));
}

fn sample(rss: Bytes) -> Event {
    Event::Sampled { usage: Usage { rss, ..Usage::default() }.into(), measurement: 0 }
}

#[test]
fn a_success_closes_the_log_stores_the_outcome_and_only_then_hangs_up() {
    let spec = spec(|_| ());
    let mut keeper = Simulation::new(&spec);
    assert_eq!(keeper.prepare(), [Action::ReadStoredKill, Action::Start(Step::Command, 0)]);
    keeper.tell(Event::Spawned(7));
    keeper.wait(90 * SECOND);
    keeper.exit(Exit::Code(0));

    let closing = keeper.tell(Event::TreeEmpty(Box::default()));
    assert!(matches!(closing[..], [Action::CloseLog(_), Action::CloseEnclosure]));
    assert_eq!(keeper.machine.state().outcome, None);
    let [Action::StoreOutcome(outcome)] = &keeper.tell(Event::LogClosed(None))[..] else {
        panic!()
    };
    assert_eq!((&outcome.ending, outcome.run_time), (&Ending::Exited(Exit::Code(0)), 90 * SECOND));
    assert_eq!(
        keeper.tell(Event::OutcomeStored),
        [Action::Disconnect, Action::RemoveEnclosure, Action::RemoveFiles]
    );
    keeper.tell(Event::LogFinished);
    assert!(keeper.machine.is_done());
}

#[test]
fn a_tree_gets_its_whole_grace_period_though_its_leader_exits_0() {
    let spec = spec(|spec| spec.grace = 30 * SECOND);
    let mut keeper = Simulation::running(&spec);
    assert_eq!(keeper.send_kill(KillCause::Shutdown), [SIGTERM]);
    assert_eq!(keeper.exit(Exit::Code(0)), []);
    assert_eq!(keeper.wait(30 * SECOND - MILLISECOND), []);
    assert_eq!(keeper.wait(MILLISECOND), [SIGKILL]);
    assert_eq!(keeper.cause(), KillCause::Shutdown);
}

#[test]
fn sigkill_is_repeated_until_the_tree_is_empty_at_a_falling_pace() {
    let spec = spec(|_| ());
    let mut keeper = Simulation::running(&spec);
    keeper.send_kill(KillCause::Shutdown);
    let mut rounds = |time| keeper.wait(time).iter().filter(|action| **action == SIGKILL).count();
    assert!(rounds(2 * SECOND) > 5);
    assert_eq!(rounds(3600 * SECOND), 3600);
}

#[test]
fn the_keepers_own_cause_is_on_the_disk_before_the_signal_unless_the_disk_hangs() {
    let spec = spec(|spec| spec.limits.memory = Some(Bytes(100)));
    for is_disk_hung in [false, true] {
        let mut keeper = Simulation::running(&spec);
        assert_eq!(keeper.tell(sample(Bytes(100))), []);
        assert!(matches!(keeper.tell(sample(Bytes(101)))[..], [Action::StoreKill(_)]));
        assert_eq!(keeper.wait(KILL_RECORD_TIMEOUT - MILLISECOND), []);
        let then =
            if is_disk_hung { keeper.wait(MILLISECOND) } else { keeper.tell(Event::KillStored) };
        assert_eq!(then, [SIGKILL]);
        assert_eq!(keeper.cause(), KillCause::MemoryLimit);
    }
}

#[test]
fn a_kill_whose_supervisor_has_waited_for_the_disk_does_not_wait_again() {
    let spec = spec(|_| ());
    let mut keeper = Simulation::running(&spec);
    let kill = Kill::new(KillCause::HostOutOfMemory, "a test", "");
    let actions = keeper.desire(|desired| {
        desired.kill = Some(kill.clone());
        desired.is_disk_slow = true;
    });
    assert_eq!(actions, [Action::StoreKill(kill), SIGKILL]);
}

#[test]
fn a_cause_that_the_supervisor_could_not_write_is_written_before_the_signal() {
    let spec = spec(|_| ());
    let mut keeper = Simulation::running(&spec);
    let kill = Kill::new(KillCause::HostOutOfMemory, "a test", "");
    let actions = keeper.desire(|desired| desired.kill = Some(kill.clone()));
    assert_eq!(actions, [Action::StoreKill(kill)]);
    assert_eq!(keeper.tell(Event::KillStored), [SIGKILL]);
}

#[test]
fn a_measurement_that_is_asked_for_before_the_start_is_taken_after_it() {
    let spec = spec(|_| ());
    let mut keeper = Simulation::new(&spec);
    assert_eq!(keeper.desire(|desired| desired.measurement = 9), []);
    keeper.prepare();
    assert_eq!(keeper.tell(Event::Spawned(7)), [Action::Tree(TreeAction::Measure(9))]);
}

#[test]
fn a_kill_before_the_start_starts_nothing() {
    let spec = spec(|_| ());
    let mut keeper = Simulation::new(&spec);
    let mut actions = keeper.send_kill(KillCause::Shutdown);
    actions.extend(keeper.prepare());
    assert!(!actions.contains(&Action::Start(Step::Command, 0)));
    assert_eq!(keeper.cause(), KillCause::Shutdown);
}

#[test]
fn a_kill_that_comes_together_with_the_end_of_the_prolog_is_before_the_command() {
    let spec = spec(with_prolog);
    let mut keeper = Simulation::running(&spec);
    let exit = Event::LeaderExited { exit: Exit::Code(0), remaining: Vec::new() };
    keeper.machine.handle_event(exit, keeper.now);
    let actions = keeper.tell(Event::StoredKill(Kill::new(KillCause::Shutdown, "", "")));
    assert!(!actions.contains(&Action::Start(Step::Command, 0)));
    assert_eq!(keeper.outcome().started, None);
}

#[test]
fn a_prolog_leads_to_the_command_only_by_exiting_0_in_time() {
    let spec = spec(with_prolog);
    let mut keeper = Simulation::running(&spec);
    assert_eq!(keeper.exit(Exit::Code(0)).last(), Some(&Action::Start(Step::Command, 0)));

    let mut keeper = Simulation::running(&spec);
    keeper.exit(Exit::Code(1));
    assert_eq!(keeper.fault(), LaunchFault::PrologFailed);

    let mut keeper = Simulation::running(&spec);
    assert_eq!(keeper.wait(59 * SECOND), [SIGKILL]);
    keeper.exit(Exit::Signal(9));
    assert_eq!(keeper.fault(), LaunchFault::PrologTimedOut);
}

#[test]
fn a_timeout_runs_from_the_commands_start_and_by_the_monotonic_clock() {
    let spec = spec(|spec| {
        with_prolog(spec);
        spec.timeout = Some(10 * SECOND);
    });
    let mut keeper = Simulation::running(&spec);
    keeper.wait(50 * SECOND);
    keeper.exit(Exit::Code(0));
    keeper.tell(Event::Spawned(8));
    keeper.now.wall += 7200 * SECOND;
    assert_eq!(keeper.wait(10 * SECOND - MILLISECOND), []);
    assert!(matches!(keeper.wait(MILLISECOND)[..], [Action::StoreKill(_)]));
    assert_eq!(keeper.cause(), KillCause::Timeout);
}

#[test]
fn a_log_that_never_opens_fails_the_launch_and_is_abandoned() {
    let spec = spec(|spec| spec.log.open_timeout = 5 * SECOND);
    let mut keeper = Simulation::new(&spec);
    keeper.wait(5 * SECOND);
    keeper.tell(Event::TreeEmpty(Box::default()));
    let [Action::AbandonLog, Action::StoreOutcome(outcome)] = &keeper.wait(LOG_TIMEOUT)[..] else {
        panic!()
    };
    assert!(
        matches!(&outcome.ending, Ending::NotStarted(f) if f.fault == LaunchFault::LogUnusable)
    );
    assert!(outcome.log_error.as_ref().unwrap().contains("did not answer"));
}

#[test]
fn a_tree_is_hung_only_after_a_whole_window_without_any_change() {
    let spec = spec(|spec| spec.hung_after = Some(40 * SECOND));
    let mut keeper = Simulation::running(&spec);
    let mut is_killed_at_next_check = |has_written: bool| {
        assert_eq!(keeper.wait(10 * SECOND), [Action::Tree(TreeAction::CheckActivity)]);
        if has_written {
            keeper.tell(Event::Output(Some(keeper.now.wall)));
        }
        !keeper.tell(Event::Activity(Activity::default())).is_empty()
    };
    let checks = [false, false, true, false, false, false, false].map(&mut is_killed_at_next_check);
    assert_eq!(checks, [false, false, false, false, false, false, true]);
    assert_eq!(keeper.cause(), KillCause::Hung);
}

#[test]
fn the_log_of_a_memory_kill_waits_for_a_snapshot_only_while_one_may_come() {
    let spec = spec(|_| ());
    let snapshot_in = |actions: Vec<Action>| match &actions[..] {
        [Action::CloseLog(outcome), Action::CloseEnclosure] => outcome.memory_snapshot.clone(),
        other => panic!("{other:?}"),
    };
    let waiting = || {
        let mut keeper = Simulation::running(&spec);
        keeper.send_kill(KillCause::MemoryLimit);
        assert_eq!(keeper.tell(Event::TreeEmpty(Box::default())), []);
        keeper
    };
    let snapshot = Some(MemorySnapshot::default());
    let sent = waiting().desire(|desired| desired.memory_snapshot = snapshot.clone());
    assert_eq!(snapshot_in(sent), snapshot);
    assert_eq!(snapshot_in(waiting().desire(|desired| desired.is_snapshot_final = true)), None);
    assert_eq!(snapshot_in(waiting().tell(Event::Disconnected)), None);
    assert_eq!(snapshot_in(waiting().wait(SNAPSHOT_TIMEOUT)), None);
}

#[test]
fn an_outcome_that_a_full_disk_refuses_is_offered_and_written_again() {
    let spec = spec(|_| ());
    let mut keeper = Simulation::running(&spec);
    keeper.exit(Exit::Code(0));
    let outcome = keeper.outcome();
    assert_eq!(keeper.wait(STORE_RETRY), [Action::StoreOutcome(outcome.into())]);
    assert_eq!(
        keeper.tell(Event::OutcomeStored),
        [Action::Disconnect, Action::RemoveEnclosure, Action::RemoveFiles]
    );
}

#[test]
fn a_supervisors_death_kills_only_a_tree_that_may_not_outlive_it() {
    let outliving = spec(|_| ());
    assert_eq!(Simulation::running(&outliving).tell(Event::Disconnected), [Action::ReadStoredKill]);

    let bound = spec(|spec| {
        spec.kill_on_parent_exit = true;
        spec.grace = 30 * SECOND;
    });
    let mut keeper = Simulation::running(&bound);
    keeper.tell(Event::Disconnected);
    assert_eq!(keeper.tell(Event::KillStored), [SIGKILL]);
    assert_eq!(keeper.cause(), KillCause::Shutdown);
}

#[test]
fn a_tree_starts_with_its_score_which_rises_with_what_the_kernel_would_overlook() {
    let claim = OomClaim { reserved: Bytes(200), total: Bytes(1000) };
    let spec = spec(|spec| spec.limits.oom_claim = Some(claim));
    let mut keeper = Simulation::new(&spec);
    assert_eq!(keeper.prepare().last(), Some(&Action::Start(Step::Command, 800)));
    keeper.tell(Event::Spawned(7));

    let score = |score| vec![Action::Tree(TreeAction::SetOomScore(score))];
    let sample = |rss, largest| {
        let processes = vec![ProcessUsage { rss: Bytes(largest), ..ProcessUsage::default() }];
        let usage = Usage { rss: Bytes(rss), processes, ..Usage::default() };
        Event::Sampled { usage: usage.into(), measurement: 0 }
    };
    assert_eq!(keeper.tell(sample(150, 150)), []);
    assert_eq!(keeper.tell(sample(150, 10)), score(940));
    assert_eq!(keeper.desire(|desired| desired.is_spared = true), score(0));
    assert_eq!(keeper.tell(sample(300, 10)), score(1000));
}

/// Runs a command that ends with `code` and leaves one process, which `step` moves on before each
/// check. Returns how long that was let live, and the ending.
fn drain(code: i32, step: impl Fn(&mut Leftover, &mut Simulation<'_>)) -> (Duration, Ending) {
    let spec = spec(|spec| spec.leftover_timeout = 30 * SECOND);
    let mut keeper = Simulation::running(&spec);
    let mut leftover = Leftover::default();
    let exited = keeper.now.monotonic;
    let mut actions = keeper.exit(Exit::Code(code));
    while !actions.contains(&SIGKILL) {
        actions = if actions.contains(&Action::Tree(TreeAction::CheckLeftovers)) {
            step(&mut leftover, &mut keeper);
            keeper.tell(Event::Leftovers(vec![leftover.clone()]))
        } else {
            keeper.wait(100 * MILLISECOND)
        };
        actions.extend(keeper.tell(Event::KillStored));
    }
    (keeper.now.monotonic - exited, keeper.outcome().ending)
}

fn write_a_line(leftover: &mut Leftover) {
    leftover.writes.bytes += 20;
    leftover.writes.calls += 1;
}

const SUCCESS: Ending = Ending::Exited(Exit::Code(0));

#[test]
fn a_daemon_costs_a_second_even_if_it_chatters() {
    assert_eq!(drain(0, |_, _| ()), (SECOND, SUCCESS));
    let heartbeat = drain(0, |daemon, _| {
        daemon.listens = true;
        daemon.streams.writes_file = true;
        daemon.streams.writes_other = true;
        write_a_line(daemon);
    });
    assert_eq!(heartbeat, (SECOND, SUCCESS));
    let monitor = drain(0, |monitor, keeper| {
        write_a_line(monitor);
        keeper.tell(Event::Output(Some(keeper.now.wall)));
    });
    assert_eq!(monitor, (SECOND, SUCCESS));
}

#[test]
fn at_the_deadline_whatever_is_still_at_work_spoils_a_success() {
    let writers: [fn(&mut Leftover); 4] = [
        |copier| copier.writes.to_disk += 4096,
        write_a_line,
        |spinner| spinner.cpu_time += SECOND / 5,
        |starved| starved.is_active = true,
    ];
    for writer in writers {
        let (time, ending) = drain(0, |leftover, _| writer(leftover));
        let Ending::Killed { kill, exit } = ending else { panic!("{ending:?}") };
        assert_eq!(
            (time, kill.cause, exit),
            (30 * SECOND, KillCause::OutputIncomplete, Some(Exit::Code(0)))
        );
        assert_eq!(drain(7, |leftover, _| writer(leftover)).1, Ending::Exited(Exit::Code(7)));
    }
}

#[test]
fn leftovers_that_finish_leave_a_success_and_a_kill_before_then_does_not() {
    let spec = spec(|spec| spec.leftover_timeout = 30 * SECOND);
    let mut keeper = Simulation::running(&spec);
    keeper.exit(Exit::Code(0));
    assert_eq!(keeper.outcome().ending, SUCCESS);

    let mut keeper = Simulation::running(&spec);
    keeper.exit(Exit::Code(0));
    assert_eq!(keeper.send_kill(KillCause::Shutdown), [SIGKILL]);
    assert_eq!(keeper.cause(), KillCause::Shutdown);
}

#[test]
fn silence_counts_from_the_start_of_the_command_or_from_its_last_output() {
    let spec = spec(|spec| {
        with_prolog(spec);
        spec.log.silence_timeout = Some(10 * SECOND);
    });
    let mut keeper = Simulation::running(&spec);
    keeper.tell(Event::Output(Some(keeper.now.wall)));
    assert_eq!(keeper.wait(50 * SECOND), []);
    keeper.exit(Exit::Code(0));
    keeper.tell(Event::Spawned(8));

    assert_eq!(keeper.wait(10 * SECOND), []);
    let last_output = Some(keeper.now.wall);
    keeper.tell(Event::Output(last_output));
    assert_eq!(keeper.wait(10 * SECOND), []);
    // The driver repeats what it knows before each timeout.
    keeper.tell(Event::Output(last_output));
    assert!(matches!(keeper.wait(SECOND)[..], [Action::StoreKill(_)]));
    keeper.tell(Event::KillStored);
    assert_eq!(keeper.cause(), KillCause::Silent);
}

#[test]
fn an_image_comes_first_and_a_kill_or_its_timeout_starts_nothing_after_it() {
    let spec = spec(|spec| spec.image = Some(Image::new("rocky", Engine::new("podman"))));
    let pulling = || {
        let mut keeper = Simulation::new(&spec);
        assert_eq!(keeper.prepare(), [Action::ReadStoredKill, Action::Start(Step::Image, 0)]);
        keeper
    };
    assert_eq!(
        pulling().tell(Event::ImageStarted),
        [Action::ReadStoredKill, Action::Start(Step::Command, 0)]
    );

    let mut killed = pulling();
    assert_eq!(killed.send_kill(KillCause::Shutdown), [SIGKILL]);
    assert_eq!(killed.tell(Event::ImageStarted), [Action::ReadStoredKill]);
    assert_eq!(killed.cause(), KillCause::Shutdown);

    let mut slow = pulling();
    assert_eq!(slow.wait(600 * SECOND), [SIGKILL]);
    slow.tell(Event::ImageStarted);
    assert_eq!(slow.fault(), LaunchFault::ImageUnusable);
}

#[test]
fn an_outcome_does_not_wait_for_its_images_container_to_be_removed() {
    let spec = spec(|spec| spec.image = Some(Image::new("rocky", Engine::new("podman"))));
    let mut keeper = Simulation::new(&spec);
    for event in [Event::LogOpened, Event::Prepared, Event::ImageStarted, Event::Spawned(7)] {
        keeper.tell(event);
    }
    keeper.exit(Exit::Code(0));
    keeper.tell(Event::TreeEmpty(Box::default()));
    assert!(matches!(keeper.tell(Event::LogClosed(None))[..], [Action::StoreOutcome(_)]));
}

#[test]
fn a_temporary_directory_that_hangs_delays_no_kill_and_fails_the_launch_in_the_end() {
    let spec = spec(|_| ());
    let mut killed = Simulation::new(&spec);
    killed.tell(Event::LogOpened);
    killed.send_kill(KillCause::Shutdown);
    assert!(killed.machine.awaits_empty_tree());
    assert_eq!(killed.cause(), KillCause::Shutdown);

    let mut waiting = Simulation::new(&spec);
    waiting.tell(Event::LogOpened);
    waiting.wait(TEMP_DIR_TIMEOUT);
    assert!(!waiting.tell(Event::Prepared).contains(&Action::Start(Step::Command, 0)));
    assert!(matches!(waiting.outcome().ending, Ending::NotStarted(f) if f.is_hosts_fault));
}

#[test]
fn an_outcome_has_the_notes_that_came_although_the_tidying_never_ends() {
    let spec = spec(|_| ());
    let mut keeper = Simulation::running(&spec);
    keeper.is_disk_hung = true;
    keeper.exit(Exit::Code(1));
    keeper.tell(Event::TreeEmpty(Box::default()));
    keeper.tell(Event::Note("freed".into()));
    let [Action::CloseLog(outcome), _] = &keeper.wait(TIDY_TIMEOUT)[..] else { panic!() };
    assert_eq!(outcome.notes, ["freed"]);
}

#[test]
fn shared_daemons_outlast_a_gap_between_frames_and_are_asked_before_they_are_forced() {
    let spec = spec(|_| ());
    let mut keeper = Simulation::running(&spec);
    keeper.daemons = Daemons::Wanted;
    keeper.exit(Exit::Code(0));
    keeper.outcome();
    assert_eq!(keeper.tell(Event::OutcomeStored), [Action::Disconnect, Action::RemoveEnclosure]);
    for _ in 0..3 {
        keeper.daemons = Daemons::Unwanted;
        assert_eq!(keeper.wait(SECOND), []);
        keeper.daemons = Daemons::Wanted;
        assert_eq!(keeper.wait(3600 * SECOND), []);
    }
    keeper.daemons = Daemons::Unwanted;
    let stops = keeper.wait(5 * SECOND);
    assert_eq!(stops.first(), Some(&Action::StopDaemons { force: false }));
    assert_eq!(stops.last(), Some(&Action::StopDaemons { force: true }));
    keeper.daemons = Daemons::Gone;
    assert_eq!(keeper.wait(SECOND), [Action::RemoveFiles]);
}
