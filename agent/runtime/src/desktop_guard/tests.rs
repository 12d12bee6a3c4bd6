//! The guard at a simulated desktop that is free after 15 idle minutes.

use std::sync::Mutex;

use tokio::time::sleep;

use super::*;
use crate::{
    fakes::{self, FakeTrees, SECOND},
    model::Launch,
};

const IDLE_TIME: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
struct Desk {
    /// Reported once, as input devices do.
    has_input: bool,
    is_hung: bool,
}

#[derive(Clone, Default)]
struct FakeSensor(Arc<Mutex<Desk>>);

#[async_trait]
impl ActivitySensor for FakeSensor {
    async fn look(&mut self) -> Activity {
        while self.0.lock().unwrap().is_hung {
            sleep(SECOND).await;
        }
        let has_input = std::mem::take(&mut self.0.lock().unwrap().has_input);
        let mut activity = Activity::default();
        activity.last_use = has_input.then(|| (Duration::ZERO, "the mouse moved".into()));
        activity
    }
}

struct Machine {
    guard: Arc<DesktopGuard>,
    trees: Arc<FakeTrees>,
    sensor: FakeSensor,
}

impl Machine {
    async fn watched() -> Self {
        Self::with(|_| ()).await
    }

    async fn with(change: impl FnOnce(&mut Workstation)) -> Self {
        let table = fakes::table();
        let trees = FakeTrees::new(&table);
        let settings = fakes::settings(|settings| {
            settings.workstation.nimby_idle = IDLE_TIME;
            change(&mut settings.workstation);
        });
        let guard = Arc::new(DesktopGuard::new(table, trees.clone(), settings));
        let sensor = FakeSensor::default();
        let shared = sensor.clone();
        tokio::spawn(guard.clone().run(move || shared.clone()));
        guard.switch_on().await;
        Self { guard, trees, sensor }
    }

    fn run(&self, ignore_nimby: bool) -> framewarden_supervisor::AttemptId {
        let launch = Launch { ignore_nimby, ..Launch::default() };
        fakes::run_frame(&self.guard.table, launch, Default::default())
    }

    fn change(&self, change: impl FnOnce(&mut Desk)) {
        change(&mut self.sensor.0.lock().unwrap());
    }

    fn desktop(&self) -> Desktop {
        self.guard.table.read().desktop.clone()
    }
}

#[tokio::test(start_paused = true)]
async fn input_kills_each_frame_once_and_holds_the_host_for_the_idle_time() {
    let host = Machine::watched().await;
    assert_eq!(host.desktop(), Desktop::Free);
    let victim = host.run(false);
    host.run(true);

    host.change(|desk| desk.has_input = true);
    sleep(MAX_INTERVAL + SECOND).await;
    assert_eq!(host.trees.kills(), [(victim, Cause::DesktopInUse)]);
    sleep(IDLE_TIME - 2 * MAX_INTERVAL).await;
    assert_eq!(host.desktop(), Desktop::InUse("the mouse moved".into()));
    sleep(3 * MAX_INTERVAL).await;
    assert_eq!((host.desktop(), host.trees.kills().len()), (Desktop::Free, 1));
}

#[tokio::test(start_paused = true)]
async fn a_sensor_that_hangs_holds_the_host_and_kills_nothing() {
    let host = Machine::watched().await;
    host.run(false);
    host.change(|desk| desk.is_hung = true);
    sleep(MAX_INTERVAL + LOOK_TIMEOUT + SECOND).await;
    assert!(matches!(host.desktop(), Desktop::InDoubt(_)));

    host.change(|desk| desk.is_hung = false);
    sleep(2 * SECOND).await;
    assert_eq!((host.desktop(), host.trees.kills()), (Desktop::Free, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_look_that_ends_after_the_guard_was_switched_off_counts_for_nothing() {
    let host = Machine::watched().await;
    host.run(false);
    host.change(|desk| *desk = Desk { has_input: true, is_hung: true });
    sleep(MAX_INTERVAL + SECOND).await;
    host.guard.switch_off();
    host.change(|desk| desk.is_hung = false);
    sleep(60 * SECOND).await;
    assert_eq!((host.desktop(), host.trees.kills()), (Desktop::Unwatched, vec![]));
}

#[tokio::test(start_paused = true)]
async fn switching_on_again_returns_with_a_fresh_look_and_without_a_pause() {
    let host = Machine::watched().await;
    host.guard.switch_off();
    host.change(|desk| desk.has_input = true);
    let asked = Instant::now();
    host.guard.switch_on().await;
    assert!(matches!(host.desktop(), Desktop::InUse(_)));
    assert_eq!(asked.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn frames_go_on_after_a_nudge_and_die_for_somebody_who_stays() {
    let host = Machine::with(|settings| settings.nimby_pause = Some(60 * SECOND)).await;
    let frame = host.run(false);
    host.run(true);
    let nudge_and_wait = async |seconds| {
        host.change(|desk| desk.has_input = true);
        sleep(SECOND * seconds).await;
        (host.guard.paused().len(), host.trees.kills())
    };
    assert_eq!(nudge_and_wait(1).await, (1, vec![]));
    assert_eq!(nudge_and_wait(32).await, (0, vec![]));
    assert!(matches!(host.desktop(), Desktop::InUse(_)));
    for _ in 0..2 {
        assert_eq!(nudge_and_wait(25).await, (1, vec![]));
    }
    assert_eq!(nudge_and_wait(25).await.1, [(frame, Cause::DesktopInUse)]);
}

#[tokio::test(start_paused = true)]
async fn a_nudge_spares_a_frame_whose_leftovers_are_finishing() {
    let host = Machine::with(|settings| settings.nimby_pause = Some(60 * SECOND)).await;
    fakes::change_status(&host.guard.table, host.run(false), |status| status.has_exited = true);
    host.change(|desk| desk.has_input = true);
    sleep(20 * SECOND).await;
    assert_eq!((host.guard.paused(), host.trees.kills()), (vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn use_outside_the_hours_changes_nothing() {
    let in_three_days = (Local::now() + 3 * 86_400 * SECOND).format("%a").to_string();
    let host =
        Machine::with(|settings| settings.nimby_hours = vec![in_three_days.parse().unwrap()]).await;
    host.run(false);
    host.change(|desk| desk.has_input = true);
    sleep(MAX_INTERVAL + SECOND).await;
    assert_eq!((host.desktop(), host.trees.kills()), (Desktop::Free, vec![]));
}
