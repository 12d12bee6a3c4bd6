//! A thread for each thing that can be waited for, and one channel from them all.

use std::{
    io::{self, BufRead, BufReader, Write},
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use super::{Event, Heard, KEEPER};
use crate::{
    Kill, KillCause,
    containment::OomWatch,
    link::{self, Listener, News},
    win32::{console, pipe::Pipe},
};

/// How the other threads reach the first.
#[derive(Clone)]
pub(in crate::keeper) struct Mailbox(mpsc::Sender<Heard>);

impl Mailbox {
    pub(in crate::keeper) fn post(&self, event: Event) {
        self.pass_on(Heard::Event(event));
    }

    fn pass_on(&self, heard: Heard) {
        // It fails only when the keeper is exiting.
        let _ = self.0.send(heard);
    }
}

pub(super) struct Senses {
    pub(super) mailbox: Mailbox,
    mail: mpsc::Receiver<Heard>,
    first: Option<Heard>,
}

impl Senses {
    /// Returns with the first wishes in hand, so that a kill among them comes before the command.
    pub(super) fn new(listener: Listener) -> io::Result<(Self, Control)> {
        let (sender, mail) = mpsc::channel();
        let (mailbox, pipe) = (Mailbox(sender), Arc::new(Pipe(listener)));
        let on_closing = mailbox.clone();
        console::handle_events(move || {
            let kill = Kill::new(KillCause::Shutdown, KEEPER, "Windows is closing the keeper");
            on_closing.post(Event::Kill { kill, hurry: true });
        })?;

        let unsent = Arc::<Mutex<Vec<u8>>>::default();
        let (lines, to) = (unsent.clone(), pipe.clone());
        let speaker = thread::Builder::new().spawn(move || speak(&lines, &to))?.thread().clone();
        let ears = mailbox.clone();
        thread::Builder::new().spawn(move || listen(&pipe, &ears))?;
        // Without them the pipe's name may be unrecorded, and another keeper will be started.
        let first @ Some(Heard::Wishes(_)) = mail.recv().ok() else {
            return Err(io::Error::other("the supervisor left before it spoke"));
        };

        let control = Control {
            news: News::default(),
            is_connected: false,
            is_up_to_date: false,
            unsent,
            speaker,
        };
        Ok((Self { mailbox, mail, first }, control))
    }

    /// A job's alarm comes by mail.
    pub(super) fn wait(
        &mut self,
        control: &mut Control,
        deadline: Option<Instant>,
        _oom: Option<&dyn OomWatch>,
    ) -> Vec<Heard> {
        control.send();
        let patience =
            deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        let first = self.first.take().or_else(|| self.mail.recv_timeout(patience).ok());
        let heard: Vec<_> = first.into_iter().chain(self.mail.try_iter()).collect();
        for said in &heard {
            match said {
                // A supervisor speaks first.
                Heard::Wishes(_) if !control.is_connected => {
                    (control.is_connected, control.is_up_to_date) = (true, false)
                }
                Heard::HungUp => control.is_connected = false,
                _ => {}
            }
        }
        heard
    }
}

/// The keeper's end of its pipe. Nothing here waits for the supervisor.
pub(in crate::keeper) struct Control {
    news: News,
    is_connected: bool,
    is_up_to_date: bool,
    /// Only the latest line, since each says everything.
    unsent: Arc<Mutex<Vec<u8>>>,
    speaker: Thread,
}

impl Control {
    pub(in crate::keeper) fn news(&self) -> &News {
        &self.news
    }

    /// The supervisor hears of any change at the next wait.
    pub(in crate::keeper) fn news_mut(&mut self) -> &mut News {
        self.is_up_to_date = false;
        &mut self.news
    }

    pub(in crate::keeper) fn is_connected(&self) -> bool {
        self.is_connected
    }

    /// The pipe stays until the keeper exits, and gives the outcome to whoever comes.
    pub(in crate::keeper) fn close(&mut self) {
        self.send();
    }

    fn send(&mut self) {
        if self.is_connected && !std::mem::replace(&mut self.is_up_to_date, true) {
            *self.unsent.lock().unwrap_or_else(PoisonError::into_inner) = link::encode(&self.news);
            self.speaker.unpark();
        }
    }
}

fn speak(unsent: &Mutex<Vec<u8>>, mut pipe: &Pipe) {
    loop {
        thread::park();
        let line = std::mem::take(&mut *unsent.lock().unwrap_or_else(PoisonError::into_inner));
        // A broken connection shows up in `listen`.
        let _ = pipe.write_all(&line);
    }
}

fn listen(pipe: &Pipe, mailbox: &Mailbox) {
    loop {
        if pipe.accept().is_err() {
            thread::sleep(Duration::from_millis(100));
        }
        let lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
        for wishes in lines.filter_map(|line| serde_json::from_slice(&line).ok()) {
            mailbox.pass_on(Heard::Wishes(wishes));
        }
        mailbox.pass_on(Heard::HungUp);
        pipe.disconnect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{link::Wishes, win32::pipe};

    #[test]
    fn a_keeper_lives_only_if_its_supervisor_spoke_before_leaving() {
        for words in [Vec::new(), link::encode(&Wishes::default())] {
            let name = format!("framewarden-test-{:x}", fastrand::u128(..));
            let listener = Pipe::create(&name).unwrap();
            pipe::open(&name, false).unwrap().write_all(&words).unwrap();
            assert_eq!(Senses::new(listener.0).is_err(), words.is_empty());
        }
    }
}
