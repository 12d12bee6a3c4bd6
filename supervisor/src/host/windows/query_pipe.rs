//! A named pipe that gives each caller one line. It reads nothing, so a caller has no say in what
//! its server does.

use std::{
    convert::Infallible,
    io::{self, ErrorKind, Write},
    thread,
    time::{Duration, Instant},
};

use crate::win32::{
    self, codes::ERROR_PIPE_BUSY, event::Event, pipe::Pipe, security::Descriptor, sid::Sid,
};

/// A line fits in the pipe's buffer, so writing it never waits for a caller.
const MAX_LINE_BYTES: usize = 32 << 10;
/// How long a caller may keep others out.
const CALLER_TIMEOUT: Duration = Duration::from_secs(2);
const BUSY_INTERVAL: Duration = Duration::from_millis(10);

/// Who may call, besides the system, administrators and the server's own account.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Nobody else.
    Administrators,
    /// Any service.
    Services,
}

/// The server's end.
pub struct QueryPipe(Pipe);

/// What a server said.
#[derive(Debug)]
#[non_exhaustive]
pub struct Answer {
    /// Without its end.
    pub line: String,
    /// Anybody can take a name that is free, so check that this is the process meant.
    pub server_pid: u32,
}

impl QueryPipe {
    /// Fails if the name is taken.
    pub fn create(name: &str, audience: Audience) -> io::Result<Self> {
        let rights = match audience {
            Audience::Administrators => Descriptor::for_pipe(&[])?,
            Audience::Services => Descriptor::for_pipe(&[&Sid::services()])?,
        };
        Pipe::create_with(name, &rights).map(Self)
    }

    /// Gives each caller in turn what `answer` then returns.
    pub fn serve(&self, mut answer: impl FnMut() -> String) -> io::Result<Infallible> {
        let mut pipe = &self.0;
        let never = Event::new()?;
        loop {
            pipe.accept()?;
            let line = answer();
            let line = &line[..line.floor_char_boundary(MAX_LINE_BYTES)];
            if pipe.write_all(format!("{line}\n").as_bytes()).is_ok() {
                // Disconnecting drops what is unread, so wait for the caller to hang up.
                let _ = pipe.refill(&mut Vec::with_capacity(1), Some((&never, CALLER_TIMEOUT)));
            }
            pipe.disconnect();
        }
    }

    /// Calls a server. The error is of the kind `NotFound` if there is none.
    pub fn ask(name: &str, timeout: Duration) -> io::Result<Answer> {
        let deadline = Instant::now() + timeout;
        let pipe = loop {
            match Pipe::open_to_read(name) {
                Err(error)
                    if win32::has_code(&error, &[ERROR_PIPE_BUSY]) && Instant::now() < deadline =>
                {
                    thread::sleep(BUSY_INTERVAL);
                }
                opened => break opened?,
            }
        };
        let server_pid = pipe.server_pid()?;
        let mut bytes = Vec::with_capacity(MAX_LINE_BYTES + 1);
        let left = deadline.saturating_duration_since(Instant::now());
        pipe.refill(&mut bytes, Some((&Event::new()?, left)))?;
        let line = bytes.strip_suffix(b"\n").ok_or(ErrorKind::UnexpectedEof)?;
        Ok(Answer { line: String::from_utf8_lossy(line).into(), server_pid })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(60);

    fn fresh_name() -> String {
        format!("framewarden-test-{:x}", fastrand::u128(..))
    }

    #[test]
    fn each_caller_gets_a_new_answer_even_after_one_that_never_leaves() {
        let name = fresh_name();
        assert_eq!(QueryPipe::ask(&name, TIMEOUT).unwrap_err().kind(), ErrorKind::NotFound);
        let pipe = QueryPipe::create(&name, Audience::Services).unwrap();
        assert!(QueryPipe::create(&name, Audience::Services).is_err());
        let _lingerer = Pipe::open_to_read(&name).unwrap();
        let mut numbers = 1..;
        thread::spawn(move || pipe.serve(|| numbers.next().unwrap_or(0).to_string()));
        for expected in ["2", "3"] {
            let answer = QueryPipe::ask(&name, TIMEOUT).unwrap();
            assert_eq!((&*answer.line, answer.server_pid), (expected, std::process::id()));
        }
    }

    #[test]
    fn a_server_that_hangs_is_given_up_on_and_not_taken_for_absent() {
        let name = fresh_name();
        let _silent = QueryPipe::create(&name, Audience::Administrators).unwrap();
        // The first caller gets no line, and the second no connection.
        for _ in 0..2 {
            let error = QueryPipe::ask(&name, Duration::from_millis(50)).unwrap_err();
            assert_ne!(error.kind(), ErrorKind::NotFound);
        }
    }
}
