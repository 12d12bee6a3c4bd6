//! Telling from the files that are opened which step a frame has reached, and who its keeper is.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    process,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc,
    },
    thread,
};

use super::{
    AbortOnPanic, Run,
    gate::Step,
    kernel::{Fanotify, PausedOpen, Pidfd},
    plan::number_in,
};

/// Watches until it is dropped.
pub(super) struct StepWatcher {
    is_stopped: Arc<AtomicBool>,
}

impl StepWatcher {
    pub(super) fn start(run: Arc<Run>) -> Self {
        let opens = Fanotify::new();
        opens.watch_disk(run.state().parent().unwrap());
        opens.watch_disk(&run.logs());
        opens.watch_disk(&run.temp());
        opens.watch_files_in(&run.marks());

        // Two threads, because the second opens watched files itself.
        let (is_stopped, (sender, receiver)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
        let step_watcher = Self { is_stopped: is_stopped.clone() };
        thread::spawn(move || {
            while !is_stopped.load(SeqCst) {
                if let Some(open) = opens.next().filter(|open| open.pid != process::id()) {
                    let _ = sender.send(open);
                }
            }
        });
        thread::spawn(move || {
            let _abort = AbortOnPanic(&run);
            let mut reader = StepReader { run: &run, frames: HashMap::new() };
            for open in receiver {
                let step = reader.read(&open);
                if let Some((open, (step, frame))) = run.stall.hold(open).zip(step) {
                    run.gate.pass(step, frame, open);
                }
            }
        });
        step_watcher
    }
}

impl Drop for StepWatcher {
    fn drop(&mut self) {
        self.is_stopped.store(true, SeqCst);
    }
}

struct StepReader<'a> {
    run: &'a Run,
    /// The frame of each attempt's directory that has had an order.
    frames: HashMap<PathBuf, usize>,
}

impl StepReader<'_> {
    fn read(&mut self, open: &PausedOpen) -> Option<(Step, Option<usize>)> {
        let (path, attempts) = (open.path(), self.run.state().join("attempts"));
        let name = path.file_name()?.to_str()?;
        if let Some(attempt) = path.ancestors().find(|dir| dir.parent() == Some(&attempts)) {
            return self.in_attempt(attempt, name, open.pid);
        }
        let number = number_in(name)?;
        let mut frame = self.run.ledger.frame(number);
        let step = match path.extension()?.to_str()? {
            // A later opener only closes the log of a keeper that died.
            "rqlog" if !frame.has_record("started.json") => {
                frame.keeper = Pidfd::open(open.pid);
                Step::Log
            }
            "ran" => Step::Command,
            "term" => {
                // If the order is gone too, the attempt was archived before this thread looked.
                frame.was_signalled_without_cause |=
                    !frame.has_record("kill.json") && frame.has_record("order.json");
                Step::Signal
            }
            _ => return None,
        };
        Some((step, Some(number)))
    }

    fn in_attempt(
        &mut self,
        attempt: &Path,
        name: &str,
        opener: u32,
    ) -> Option<(Step, Option<usize>)> {
        let temp_file_of = name.split('.').next().filter(|_| name.ends_with(".draft"));
        if temp_file_of == Some("order") {
            return Some((Step::Record, None));
        }
        let Some(&number) = self.frames.get(attempt) else {
            let number = number_in(&fs::read_to_string(attempt.join("order.json")).ok()?)?;
            self.frames.insert(attempt.to_owned(), number);
            self.run.ledger.frame(number).attempt = Some(attempt.to_owned());
            return Some((Step::Recorded, Some(number)));
        };
        let step = match temp_file_of {
            Some("started") => Step::Start,
            Some("leader") => Step::Spawn,
            Some("kill") => {
                self.run.ledger.frame(number).cause_writer = Some(opener);
                Step::Cause
            }
            Some("outcome") => Step::Outcome,
            Some("note") if attempt.join("outcome.json").exists() => Step::Note,
            _ => return None,
        };
        Some((step, Some(number)))
    }
}
