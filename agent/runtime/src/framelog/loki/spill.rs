//! Keeping the lines that Loki refuses, in the file that the frame would have had without it.

use std::{
    fs::File,
    io::{self, Write},
};

use framewarden_supervisor::LogSpec;

use super::backlog::Line;
use crate::model::Launch;

pub(super) struct Spill {
    log: LogSpec,
    file: Option<File>,
}

impl Spill {
    pub(super) fn new(launch: &Launch) -> Self {
        Self { log: LogSpec::new(&launch.log_path), file: None }
    }

    /// Says what became of them.
    pub(super) fn keep(&mut self, lines: &[Line]) -> String {
        let written = self.write(lines);
        let path = self.log.path.display();
        match written {
            Ok(()) => format!("they are in {path}"),
            Err(cause) => format!("nor can they be written to {path}: {cause}"),
        }
    }

    fn write(&mut self, lines: &[Line]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(self.log.create()?),
        };
        let text: String = lines.iter().map(|line| format!("{}\n", line.text)).collect();
        file.write_all(text.as_bytes())
    }
}
