//! One versioned JSON file, which readers see whole or not at all.

use std::{
    fmt::Display,
    fs,
    io::{self, Read, Write},
    marker::PhantomData,
    path::{Path, PathBuf},
};

use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{TEMP_FILE, os, reserved_space::ReservedSpace};
use crate::{
    account,
    error::{Doing, Error},
};

/// Rises only when an older reader would misread a record. A new optional field leaves it alone.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    record: T,
}

pub(crate) struct Record<T> {
    path: PathBuf,
    reserved_space: Option<ReservedSpace>,
    holds: PhantomData<fn() -> T>,
}

impl<T> Record<T> {
    pub(super) fn at(path: PathBuf) -> Self {
        Self { path, reserved_space: None, holds: PhantomData }
    }

    /// Lets it be written on a full disk.
    pub(super) fn backed_by(self, reserved_space: Option<ReservedSpace>) -> Self {
        Self { reserved_space, ..self }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the file, and its name, survive a power cut.
    pub(crate) fn sync(&self) -> Result<(), Error> {
        self.path.ancestors().take(2).try_for_each(|path| os::sync(path).doing("sync", path))
    }

    /// In doubt, yes: this guards against running a command twice.
    pub(crate) fn exists(&self) -> bool {
        !matches!(self.path.symlink_metadata(), Err(e) if e.kind() == io::ErrorKind::NotFound)
    }
}

impl<T: Serialize> Record<T> {
    pub(crate) fn write(&self, record: &T) -> Result<(), Error> {
        self.publish(record, |temp_file| os::rename(temp_file, &self.path))
    }

    /// Writes the record unless there is one, and says whether it did.
    pub(crate) fn write_first(&self, record: &T) -> Result<bool, Error> {
        self.publish(record, |temp_file| match fs::hard_link(temp_file, &self.path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            linked => fs::remove_file(temp_file).map(|()| linked.is_ok()),
        })
    }

    fn publish<R>(&self, record: &T, place: impl Fn(&Path) -> io::Result<R>) -> Result<R, Error> {
        let text = serde_json::to_vec(&Envelope { format: FORMAT, record });
        let text = text.doing("encode", &self.path)?;
        let temp_file = self.path.with_extension(format!("{:08x}.{TEMP_FILE}", fastrand::u32(..)));
        let written = os::create_record(&temp_file)
            .and_then(|mut file| file.write_all(&text))
            .or_else(|error| {
                let reserved_space = self.reserved_space.as_ref().filter(|_| is_full(&error));
                reserved_space
                    .and_then(|reserved_space| reserved_space.take(&temp_file, &text))
                    .unwrap_or(Err(error))
            })
            .and_then(|()| place(&temp_file));
        if written.is_err() {
            let _ = fs::remove_file(&temp_file);
        }
        written.doing("write", &self.path)
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

impl<T: DeserializeOwned> Record<T> {
    /// [`Error::Io`] says nothing about the record. Any other error means that it is damaged.
    pub(crate) fn read(&self) -> Result<Option<T>, Error> {
        let path = &self.path;
        let damaged =
            |cause: &dyn Display| Error::Damaged { path: path.clone(), cause: cause.to_string() };
        let mut file = match os::open_record(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) if os::is_wrong_kind_of_file(path, &error) => return Err(damaged(&error)),
            opened => opened.doing("open", path)?,
        };
        account::check_owner(path, &file)?;
        if !file.metadata().doing("inspect", path)?.is_file() {
            return Err(damaged(&"it is not a regular file"));
        }
        let mut text = Vec::new();
        file.read_to_end(&mut text).doing("read", path)?;

        let read = serde_json::from_slice::<Envelope<T>>(&text);
        // A later format may have any shape.
        let of_any_shape = || serde_json::from_slice::<Envelope<IgnoredAny>>(&text).ok();
        match read.as_ref().map(|read| read.format).ok().or_else(|| Some(of_any_shape()?.format)) {
            Some(FORMAT) | None => read.map(|read| Some(read.record)).map_err(|e| damaged(&e)),
            Some(format) => {
                Err(damaged(&format!("its format is {format}, and this version reads {FORMAT}")))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_first_writer_wins_and_no_temp_file_is_left() {
        let dir = tempfile::tempdir().unwrap();
        let record = Record::at(dir.path().join("kill.json"));
        assert_eq!(record.read().unwrap(), None);
        assert!(record.write_first(&1).unwrap());
        assert!(!record.write_first(&2).unwrap());
        assert_eq!(record.read().unwrap(), Some(1));
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_later_format_is_not_guessed_at() {
        let dir = tempfile::tempdir().unwrap();
        let record = Record::<u32>::at(dir.path().join("order.json"));
        fs::write(record.path(), r#"{"format":2,"record":{"of":"another shape"}}"#).unwrap();
        assert!(record.read().unwrap_err().to_string().contains("its format is 2"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_record_that_was_cut_short_is_damaged(text: String, at: prop::sample::Index) {
            let dir = tempfile::tempdir().unwrap();
            let record = Record::at(dir.path().join("note.json"));
            record.write(&text).unwrap();
            prop_assert_eq!(record.read().unwrap(), Some(text));
            let whole = fs::read(record.path()).unwrap();
            fs::write(record.path(), &whole[..at.index(whole.len())]).unwrap();
            let is_damaged = matches!(record.read(), Err(Error::Damaged { .. }));
            prop_assert!(is_damaged);
        }
    }
}
