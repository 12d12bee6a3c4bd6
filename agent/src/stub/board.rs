//! The stub's decisions, as functions of events and `now`.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant, SystemTime},
};

use framewarden_supervisor::{Bytes, KillCause};
use uuid::Uuid;

use super::Job;
use crate::{
    frames::Key,
    net::Address,
    opencue::ExitReport,
    text,
    units::{Cores, epoch_millis},
};

/// As in Cuebot: a host that has not reported for this long has lost its frames.
const HOST_SILENCE: Duration = Duration::from_secs(300);
/// A frame that keeps losing its host or its keeper is not retried for ever.
const MOST_FREE_RETRIES: u32 = 10;

/// One frame of the job, and its history.
#[derive(Clone, Debug)]
pub(super) struct Task {
    pub(super) number: i32,
    frame_id: String,
    /// How many have ended.
    pub(super) attempts: u32,
    failures: u32,
    free_retries: u32,
    /// Hosts where it could not be started.
    avoid: Vec<Address>,
}

#[derive(Clone, Debug)]
pub(super) struct Booking {
    pub(super) key: Key,
    pub(super) task: Task,
    pub(super) host: Address,
    pub(super) memory: Option<Bytes>,
    since: Instant,
    is_killed: bool,
}

/// What a host offers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Offer {
    pub(super) cores: Cores,
    pub(super) memory: Bytes,
    /// False while it is locked.
    pub(super) is_open: bool,
}

struct Host {
    offer: Offer,
    heard: Instant,
}

/// How an attempt ended, as its agent reported it.
#[derive(Clone, Debug)]
pub(super) struct Completion {
    pub(super) exit: ExitReport,
    pub(super) cause: Option<String>,
    pub(super) evidence: String,
    pub(super) peak: Bytes,
    pub(super) seconds: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    Succeeded,
    /// With the memory that it will get, if that is the reason.
    Retry(Option<Bytes>),
    Failed(String),
}

#[derive(Debug)]
pub(super) enum Action {
    Launch(Booking),
    Kill(Booking, KillCause),
    Ended(Booking, Completion, Verdict),
    /// These frames will not run, or not again, for this reason.
    GiveUp(Vec<i32>, String),
}

pub(super) struct Board {
    job: Job,
    /// How many of the job's frames have left the range for a task.
    taken: usize,
    retries: VecDeque<Task>,
    /// Grows as frames are killed for memory.
    memory: Option<Bytes>,
    hosts: BTreeMap<Address, Host>,
    hosts_awaited: usize,
    bookings: Vec<Booking>,
    is_cancelled: bool,
    actions: VecDeque<Action>,
}

impl Board {
    /// Books nothing until `hosts_awaited` hosts have reported.
    pub(super) fn new(job: Job, hosts_awaited: usize) -> Self {
        Self {
            memory: job.memory,
            job,
            taken: 0,
            retries: VecDeque::new(),
            hosts: BTreeMap::new(),
            hosts_awaited,
            bookings: Vec::new(),
            is_cancelled: false,
            actions: VecDeque::new(),
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.bookings.is_empty() && self.actions.is_empty() && !self.has_waiting()
    }

    pub(super) fn running(&self) -> usize {
        self.bookings.len()
    }

    pub(super) fn is_booked(&self, key: &Key) -> bool {
        self.bookings.iter().any(|booking| booking.key == *key)
    }

    pub(super) fn poll_action(&mut self, now: Instant) -> Option<Action> {
        if self.actions.is_empty() {
            self.book(now);
        }
        self.actions.pop_front()
    }

    /// Returns whether the host is new.
    pub(super) fn handle_host(&mut self, address: Address, offer: Offer, now: Instant) -> bool {
        let is_new = self.hosts.insert(address, Host { offer, heard: now }).is_none();
        if self.hosts.len() >= self.hosts_awaited {
            self.hosts_awaited = 0;
        }
        is_new
    }

    pub(super) fn handle_silence(&mut self, key: &Key, silent_for: Duration) {
        if self.job.llu_timeout.is_some_and(|most| silent_for > most) {
            self.kill(KillCause::FrameLluTimedOut, |booking| booking.key == *key);
        }
    }

    pub(super) fn handle_tick(&mut self, now: Instant) {
        if let Some(most) = self.job.timeout {
            self.kill(KillCause::FrameTimedOut, |booking| now - booking.since > most);
        }
        self.hosts.retain(|_, host| now - host.heard < HOST_SILENCE);
        let orphans =
            self.bookings.extract_if(.., |booking| !self.hosts.contains_key(&booking.host));
        self.retries.extend(orphans.map(|booking| booking.task));
    }

    /// The agent said no, so nothing started. The host rests until its next report.
    pub(super) fn handle_refusal(&mut self, key: &Key) {
        let Some(booking) = self.unbook(key) else { return };
        if let Some(host) = self.hosts.get_mut(&booking.host) {
            host.offer.is_open = false;
        }
        self.retries.push_front(booking.task);
    }

    /// A late or repeated completion finds no booking, and changes nothing.
    pub(super) fn handle_completion(&mut self, key: &Key, completion: Completion) {
        let Some(mut booking) = self.unbook(key) else { return };
        booking.task.attempts += 1;
        let verdict = self.judge(&mut booking, &completion);
        if matches!(verdict, Verdict::Retry(_)) {
            self.retries.push_back(booking.task.clone());
        }
        self.actions.push_back(Action::Ended(booking, completion, verdict));
    }

    pub(super) fn handle_cancel(&mut self) {
        self.is_cancelled = true;
        self.kill(KillCause::UserRequest, |_| true);
    }

    fn judge(&mut self, booking: &mut Booking, completion: &Completion) -> Verdict {
        let (exit, task) = (completion.exit, &mut booking.task);
        let retry_if = |may: bool, or: &str| {
            if may { Verdict::Retry(None) } else { Verdict::Failed(or.into()) }
        };
        if exit.is_success() {
            Verdict::Succeeded
        } else if self.is_cancelled {
            Verdict::Failed("the job was cancelled".into())
        } else if exit.is_memory_failure() {
            self.grow(booking.memory, completion.peak)
        } else if booking.is_killed {
            Verdict::Failed("a frame that timed out is not retried".into())
        } else if exit.is_failed_launch() {
            task.avoid.push(booking.host.clone());
            let has_another = self.hosts.keys().any(|host| !task.avoid.contains(host));
            retry_if(has_another, "no agent could start it")
        } else if exit.is_free_retry() {
            task.free_retries += 1;
            retry_if(task.free_retries <= MOST_FREE_RETRIES, "it was interrupted too often")
        } else {
            task.failures += 1;
            retry_if(task.failures <= self.job.retries, "no retries are left")
        }
    }

    /// Doubles what the attempt had, so that frames which fail together raise the job only once.
    fn grow(&mut self, had: Option<Bytes>, peak: Bytes) -> Verdict {
        let hosts = self.hosts.values().filter(|host| host.offer.cores >= self.job.cores);
        let most = hosts.map(|host| host.offer.memory).max().unwrap_or_default();
        if had.is_some_and(|had| had >= most) {
            return Verdict::Failed(format!("it does not fit in {most}, the most that a host has"));
        }
        let doubled = (had.unwrap_or(peak.max(Bytes::from_mib(32))) * 2).min(most);
        self.memory = self.memory.max(Some(doubled));
        Verdict::Retry(self.memory)
    }

    fn book(&mut self, now: Instant) {
        if self.hosts_awaited > 0 || self.hosts.is_empty() || !self.has_waiting() {
            return;
        }
        let (cores, memory) = (self.job.cores, self.memory.unwrap_or_default());
        if !self.hosts.values().any(|host| host.offer.cores >= cores && host.offer.memory >= memory)
        {
            return self.give_up_on_all();
        }
        let has_room = |(address, host): &(&Address, &Host)| {
            let booked = || self.bookings.iter().filter(|booking| booking.host == **address);
            host.offer.is_open
                && booked().map(|_| cores).sum::<Cores>() + cores <= host.offer.cores
                && booked().filter_map(|b| b.memory).sum::<Bytes>() + memory <= host.offer.memory
        };
        let mut open: Vec<_> =
            self.hosts.iter().filter(has_room).map(|(at, _)| at.clone()).collect();
        // The least busy first, which spreads a small job over the hosts.
        open.sort_by_key(|host| self.bookings.iter().filter(|b| b.host == *host).count());
        let Some((task, host)) =
            open.into_iter().find_map(|host| Some((self.task_for(&host)?, host)))
        else {
            return;
        };
        let key = Key {
            resource_id: Uuid::new_v4().to_string(),
            frame_id: task.frame_id.clone(),
            start_time: epoch_millis(SystemTime::now()),
        };
        let booking =
            Booking { key, task, host, memory: self.memory, since: now, is_killed: false };
        self.bookings.push(booking.clone());
        self.actions.push_back(Action::Launch(booking));
    }

    fn task_for(&mut self, host: &Address) -> Option<Task> {
        let can_run =
            |offer: Offer| offer.cores >= self.job.cores && Some(offer.memory) >= self.memory;
        let has_choice = |task: &Task| {
            self.hosts.iter().any(|(at, other)| can_run(other.offer) && !task.avoid.contains(at))
        };
        if let Some(at) =
            self.retries.iter().position(|t| !t.avoid.contains(host) || !has_choice(t))
        {
            return self.retries.remove(at);
        }
        let number = *self.job.frames.numbers.get(self.taken)?;
        self.taken += 1;
        let frame_id = Uuid::new_v4().to_string();
        Some(Task {
            number,
            frame_id,
            attempts: 0,
            failures: 0,
            free_retries: 0,
            avoid: Vec::new(),
        })
    }

    fn give_up_on_all(&mut self) {
        let numbers = &self.job.frames.numbers;
        let fresh = numbers.iter().skip(std::mem::replace(&mut self.taken, numbers.len())).copied();
        let frames = self.retries.drain(..).map(|task| task.number).chain(fresh).collect();
        let describe = |cores: Cores, memory: Option<Bytes>| {
            let memory = memory.map(|memory| format!(" and {memory}")).unwrap_or_default();
            format!("{}{memory}", text::cores(cores))
        };
        let largest = self.hosts.values().map(|host| (host.offer.memory, host.offer.cores)).max();
        let (memory, cores) = largest.unwrap_or_default();
        let why = format!(
            "a frame of {} does not fit on any host; the largest has {}",
            describe(self.job.cores, self.memory),
            describe(cores, Some(memory)),
        );
        self.actions.push_back(Action::GiveUp(frames, why));
    }

    fn has_waiting(&self) -> bool {
        !self.is_cancelled
            && (!self.retries.is_empty() || self.taken < self.job.frames.numbers.len())
    }

    fn kill(&mut self, cause: KillCause, is_due: impl Fn(&Booking) -> bool) {
        for booking in self.bookings.iter_mut().filter(|b| !b.is_killed && is_due(b)) {
            booking.is_killed = true;
            self.actions.push_back(Action::Kill(booking.clone(), cause));
        }
    }

    fn unbook(&mut self, key: &Key) -> Option<Booking> {
        let at = self.bookings.iter().position(|booking| booking.key == *key)?;
        Some(self.bookings.swap_remove(at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn board(flags: &[&str], hosts: &[(usize, u64)]) -> Board {
        let mut board =
            Board::new(Job::from_flags(&[flags, &["--", "true"]].concat()), hosts.len());
        for (port, (cores, mib)) in (1..).zip(hosts) {
            let offer =
                Offer { cores: Cores::whole(*cores), memory: Bytes::from_mib(*mib), is_open: true };
            board.handle_host(Address::new("host", port).unwrap(), offer, Instant::now());
        }
        board
    }

    fn launches(board: &mut Board) -> Vec<Booking> {
        let actions = std::iter::from_fn(|| board.poll_action(Instant::now()));
        actions
            .map(|a| if let Action::Launch(booking) = a { booking } else { panic!("{a:?}") })
            .collect()
    }

    fn end(board: &mut Board, booking: &Booking, status: i32) -> Verdict {
        let exit = ExitReport { status, signal: 0 };
        let (evidence, peak) = (String::new(), Bytes::from_mib(70));
        board.handle_completion(
            &booking.key,
            Completion { exit, cause: None, evidence, peak, seconds: 1.0 },
        );
        match board.poll_action(Instant::now()) {
            Some(Action::Ended(.., verdict)) => verdict,
            other => panic!("{other:?}"),
        }
    }

    /// The verdicts on a job of one frame that always ends with `status`.
    fn verdicts(mut board: Board, status: i32) -> Vec<Verdict> {
        let verdicts =
            std::iter::from_fn(|| launches(&mut board).pop().map(|b| end(&mut board, &b, status)));
        verdicts.collect()
    }

    fn more(mib: u64) -> Verdict {
        Verdict::Retry(Some(Bytes::from_mib(mib)))
    }

    #[test]
    fn booking_stops_at_the_cores_or_the_memory() {
        let by_cores = ["--frames", "1-20", "--cores", "0.5"];
        assert_eq!(launches(&mut board(&by_cores, &[(2, 100), (1, 100)])).len(), 6);
        let by_memory = ["--frames", "1-20", "--memory", "40M"];
        assert_eq!(launches(&mut board(&by_memory, &[(8, 100)])).len(), 2);
    }

    #[test]
    fn memory_doubles_up_to_the_hosts_and_then_the_frame_fails() {
        let verdicts = verdicts(board(&["--memory", "100M", "--retries", "0"], &[(1, 300)]), 33);
        let failed = Verdict::Failed("it does not fit in 300 MiB, the most that a host has".into());
        assert_eq!(verdicts, [more(200), more(300), failed]);
    }

    #[test]
    fn a_job_without_a_limit_gets_twice_its_peak() {
        assert_eq!(verdicts(board(&[], &[(1, 1000)]), 33)[0], more(140));
    }

    #[test]
    fn frames_that_fail_together_double_the_job_once() {
        let mut board = board(&["--frames", "1-2", "--memory", "100M"], &[(2, 1000)]);
        for booking in launches(&mut board) {
            assert_eq!(end(&mut board, &booking, 33), more(200));
        }
    }

    #[test]
    fn each_kind_of_failure_has_its_number_of_attempts() {
        let attempts =
            |status| verdicts(board(&["--retries", "3"], &[(1, 100), (1, 100)]), status).len();
        assert_eq!([0, 7, 256, 286].map(attempts), [1, 4, 2, 11]);
    }

    #[test]
    fn a_silent_hosts_frames_go_to_another() {
        let mut board = board(&[], &[(1, 100)]);
        let [lost] = &launches(&mut board)[..] else { panic!() };
        let (later, offer) = (Instant::now() + HOST_SILENCE, board.hosts[&lost.host].offer);
        board.handle_host(Address::new("other", 1).unwrap(), offer, later);
        board.handle_tick(later);
        let [again] = &launches(&mut board)[..] else { panic!() };
        assert_eq!(
            (again.host.to_string(), &again.key.frame_id),
            ("other:1".into(), &lost.key.frame_id)
        );
    }
}
