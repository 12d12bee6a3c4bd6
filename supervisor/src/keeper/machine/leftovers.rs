//! The processes that outlive a command: which are still at work, and which are idle daemons.
//!
//! A shell does not wait for `> >(gzip > f)` or for a forgotten `cp &`, and killing those would
//! leave a success with half its output.

use std::time::{Duration, Instant, SystemTime};

use super::event::Leftover;
use crate::process::ProcessId;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// Leftovers that do no work for this long are daemons.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// The same, while one of them may be a script that is only sleeping.
pub(super) const SLEEP_TIMEOUT: Duration = Duration::from_secs(4);
/// Between two checks, more than a daemon takes that only polls or keeps a connection alive.
const MIN_CPU_TIME: Duration = Duration::from_millis(20);
const MIN_BYTES: u64 = 4096;
/// Bounds the walk up to a leftover's first ancestor.
const MAX_DEPTH: usize = 64;

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    CheckAgainAt(Instant),
    /// Kill these and check again. The others, such as a `tee`, wait for the end of their input.
    KillFirst(Vec<ProcessId>, Instant),
    /// Nothing that matters is lost by killing them.
    Kill,
    /// The deadline has come, and this says who is still doing what.
    Unfinished(String),
}

pub(super) struct Leftovers {
    deadline: Instant,
    /// At the last check. The first has nothing to compare with.
    previous: Option<Vec<Leftover>>,
    last_output: Option<SystemTime>,
    last_sign_of_life: Instant,
    last_work: Option<(Instant, String)>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Doing {
    Nothing,
    /// It is idle, but may have more to do.
    Sleeping,
    /// It was caught running once, as any daemon may be.
    Stirring,
    /// Killing it would lose output, for this reason.
    Work(&'static str),
}

impl Leftovers {
    pub(super) fn new(timeout: Duration, now: Instant) -> Self {
        let deadline = now.checked_add(timeout).unwrap_or(now);
        Self {
            deadline,
            previous: None,
            last_output: None,
            last_sign_of_life: now,
            last_work: None,
        }
    }

    /// `last_output` is when the log was last written.
    pub(super) fn check(
        &mut self,
        found: &[Leftover],
        last_output: Option<SystemTime>,
        now: Instant,
    ) -> Verdict {
        let previous = self.previous.replace(found.into());
        let has_log_grown = std::mem::replace(&mut self.last_output, last_output) != last_output;
        let mut patience = IDLE_TIMEOUT;
        for leftover in found {
            let seen = previous.as_ref().map_or(Doing::Stirring, |previous| {
                let before = previous.iter().find(|before| before.id == leftover.id);
                by_counters(leftover, before, has_log_grown)
            });
            for doing in [by_streams(leftover, found), seen] {
                if doing >= Doing::Stirring {
                    self.last_sign_of_life = now;
                }
                match doing {
                    Doing::Sleeping => patience = SLEEP_TIMEOUT,
                    Doing::Work(what) => {
                        let (name, pid) = (&leftover.usage.name, leftover.id.pid);
                        self.last_work = Some((now, format!("{name} (pid {pid}) {what}")));
                    }
                    Doing::Nothing | Doing::Stirring => {}
                }
            }
        }

        let is_idle = now - self.last_sign_of_life >= patience;
        let next = self.deadline.min(now + CHECK_INTERVAL);
        if !is_idle && now < self.deadline {
            return Verdict::CheckAgainAt(next);
        }
        if let Some((_, work)) = self.last_work.take().filter(|(at, _)| now - *at < IDLE_TIMEOUT) {
            return Verdict::Unfinished(work);
        }
        let daemons = found.iter().filter(|leftover| !is_filter(leftover, found));
        let daemons: Vec<_> = daemons.map(|daemon| daemon.id).collect();
        if now < self.deadline && (1..found.len()).contains(&daemons.len()) {
            self.last_sign_of_life = now;
            return Verdict::KillFirst(daemons, next);
        }
        Verdict::Kill
    }
}

/// What a process has done since `before`, or else since its start.
fn by_counters(now: &Leftover, before: Option<&Leftover>, has_log_grown: bool) -> Doing {
    let (cpu_time, writes, was_active) =
        before.map(|before| (before.cpu_time, before.writes, before.is_active)).unwrap_or_default();
    // A few bytes may go to a page that is dirty already. They went to a file if to nothing else.
    let has_appended =
        now.writes.calls > writes.calls && !has_log_grown && !now.streams.writes_other;
    if now.writes.to_disk > writes.to_disk || has_appended {
        Doing::Work("was still writing files")
    } else if now.is_active && was_active || now.cpu_time.saturating_sub(cpu_time) >= MIN_CPU_TIME {
        Doing::Work("was still computing")
    } else if now.writes.bytes.saturating_sub(writes.bytes) >= MIN_BYTES {
        Doing::Work("was still sending data")
    } else if now.is_active {
        Doing::Stirring
    } else {
        Doing::Nothing
    }
}

/// What a process that may be asleep has yet to do, by what it has open.
fn by_streams(leftover: &Leftover, all: &[Leftover]) -> Doing {
    let Leftover { streams, is_in_session, .. } = leftover;
    if is_server(leftover, all) {
        return Doing::Nothing;
    }
    if streams.has_unread_input {
        return Doing::Work("still had input to read");
    }
    if is_filter(leftover, all) {
        return Doing::Nothing;
    }
    let is_script = all.iter().any(|other| other.usage.parent == leftover.id.pid);
    let readers = || {
        let output = streams.output.into_iter();
        output.flat_map(|pipe| all.iter().filter(move |other| other.streams.input == Some(pipe)))
    };
    // A pipeline starts from the left. A reader that came first is a log, as after `exec > >(tee)`.
    let start = |of: &Leftover| (of.id.start_ticks, of.id.pid);
    let is_in_pipeline = readers().any(|reader| start(reader) > start(leftover));
    let has_log = streams.has_own_log || readers().next().is_some();
    if *is_in_session && (streams.writes_file || is_in_pipeline || has_log && is_script) {
        Doing::Work("still had its output open")
    } else if streams.writes_file
        || has_log
        || *is_in_session && (is_script || streams.input.is_some())
    {
        Doing::Sleeping
    } else {
        Doing::Nothing
    }
}

/// Whether it reads what another leftover writes, and so ends by itself after that one.
fn is_filter(leftover: &Leftover, all: &[Leftover]) -> bool {
    let feeds = |writer: &Leftover| {
        leftover.streams.input.is_some_and(|pipe| writer.streams.written_pipes.contains(&pipe))
    };
    !feeds(leftover) && all.iter().any(feeds)
}

/// Whether it listens for clients, or is the wrapper or the worker of one that does.
fn is_server(leftover: &Leftover, all: &[Leftover]) -> bool {
    let first_ancestor = |of: &Leftover| {
        let parent = |child: &&Leftover| all.iter().find(|up| up.id.pid == child.usage.parent);
        std::iter::successors(Some(of), parent).take(MAX_DEPTH).last().map(|first| first.id)
    };
    all.iter().any(|other| other.listens && first_ancestor(other) == first_ancestor(leftover))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ProcessUsage, process::Streams};

    const DEADLINE: Duration = Duration::from_secs(30);
    const PIPE: Option<u64> = Some(77);

    fn process(pid: u32, parent: u32, change: impl FnOnce(&mut Streams)) -> Leftover {
        let mut leftover = Leftover {
            id: ProcessId { pid, start_ticks: 0 },
            usage: ProcessUsage { parent, ..ProcessUsage::default() },
            is_in_session: true,
            ..Leftover::default()
        };
        change(&mut leftover.streams);
        leftover
    }

    fn writing_to_pipe(streams: &mut Streams) {
        streams.output = PIPE;
        streams.written_pipes.extend(PIPE);
    }

    fn copying_to_file(streams: &mut Streams) {
        streams.input = PIPE;
        streams.writes_file = true;
    }

    /// For processes that never wake: how long they are let live, and the verdict on them then.
    fn fate(found: &[Leftover]) -> (Duration, Verdict) {
        let exited = Instant::now();
        let (mut leftovers, mut now) = (Leftovers::new(DEADLINE, exited), exited);
        loop {
            match leftovers.check(found, None, now) {
                Verdict::CheckAgainAt(at) => now = at,
                verdict => return (now - exited, verdict),
            }
        }
    }

    #[test]
    fn a_sleeper_with_input_or_an_open_output_is_unfinished_at_the_deadline() {
        let reader = [process(1, 0, |streams| streams.has_unread_input = true)];
        let writer = [process(1, 0, |streams| streams.writes_file = true)];
        let script = [process(1, 0, |streams| streams.has_own_log = true), process(2, 1, |_| ())];
        let pipeline = [process(1, 0, writing_to_pipe), process(2, 0, copying_to_file)];
        for found in [&reader[..], &writer, &script, &pipeline] {
            assert!(matches!(fate(found), (DEADLINE, Verdict::Unfinished(_))), "{found:?}");
        }
    }

    #[test]
    fn a_daemon_is_killed_soon_whatever_it_has_open() {
        let with_file = |pid, parent| process(pid, parent, |streams| streams.writes_file = true);
        let server = [with_file(1, 0), Leftover { listens: true, ..with_file(2, 1) }];
        assert_eq!(fate(&server), (IDLE_TIMEOUT, Verdict::Kill));
        assert_eq!(fate(&[process(1, 0, |_| ())]), (IDLE_TIMEOUT, Verdict::Kill));

        let detached = Leftover { is_in_session: false, ..with_file(1, 0) };
        assert_eq!(fate(&[detached]), (SLEEP_TIMEOUT, Verdict::Kill));
        let logging = process(1, 0, |streams| streams.has_own_log = true);
        assert_eq!(fate(&[logging]), (SLEEP_TIMEOUT, Verdict::Kill));
    }

    #[test]
    fn a_daemon_goes_before_the_filter_that_it_keeps_waiting() {
        let found = [process(1, 0, copying_to_file), process(2, 0, writing_to_pipe)];
        let (_, Verdict::KillFirst(first, _)) = fate(&found) else { panic!() };
        assert_eq!(first, [found[1].id]);
    }

    #[cfg(windows)]
    #[test]
    fn on_windows_only_a_real_rate_of_writes_is_work() {
        let streams = crate::process::Process::read(std::process::id()).unwrap().streams(0);
        let before = Leftover { streams, ..Leftover::default() };
        let is_work = |bytes| {
            let writes = crate::process::Writes { bytes, calls: 1, to_disk: 0 };
            let now = Leftover { writes, ..before.clone() };
            matches!(by_counters(&now, Some(&before), false), Doing::Work(_))
        };
        assert_eq!([1, MIN_BYTES].map(is_work), [false, true]);
    }

    #[test]
    fn a_first_check_that_comes_late_finds_nobody_idle() {
        let exited = Instant::now();
        let mut leftovers = Leftovers::new(DEADLINE, exited);
        let verdict = leftovers.check(&[process(1, 0, |_| ())], None, exited + 2 * IDLE_TIMEOUT);
        assert!(matches!(verdict, Verdict::CheckAgainAt(_)));
    }
}
