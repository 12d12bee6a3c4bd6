//! Checking that an attempt wrote its frames' files. All of it blocks, as a share may.

use std::{
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::Job;

/// A chunk's files, each with its time of change from before the launch. Comparing that with a
/// later one needs no two clocks to agree.
#[derive(Clone)]
pub(super) struct Outputs(Vec<(PathBuf, Option<SystemTime>)>);

impl Outputs {
    pub(super) fn before(job: &Job, chunk: &[i32]) -> Self {
        let paths = chunk.iter().filter_map(|number| job.output_path(*number));
        Self(paths.map(|path| (path.clone(), written(&path).ok())).collect())
    }

    /// What is wrong with the first file that was not written since.
    pub(super) fn fault(&self) -> Option<String> {
        self.0.iter().find_map(|(path, before)| {
            let why = match written(path) {
                Ok(now) if Some(now) != *before => return None,
                Ok(_) => "it is still the old file, which some programs skip".into(),
                Err(why) => why,
            };
            Some(format!("the command exited 0 without writing {}: {why}", path.display()))
        })
    }
}

pub(super) fn written(path: &Path) -> Result<SystemTime, String> {
    // Opening the folder makes NFS forget that the file was not there.
    let _ = path.parent().map(fs::read_dir);
    match fs::metadata(path) {
        Ok(file) if file.is_file() && file.len() == 0 => Err("it is empty".into()),
        file => file.and_then(|file| file.modified()).map_err(|cause| cause.to_string()),
    }
}
