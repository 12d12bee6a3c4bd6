//! A job to and from `framewarden.v1`.

use std::time::Duration;

use framewarden_proto::v1;

use super::{
    job::{Job, MAX_CHUNK, name},
    range::InvalidRange,
};
use crate::{
    api::convert::{self, Invalid},
    units::millis,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidJob {
    #[error("a job needs a command, without NUL characters")]
    Command,
    #[error("a job needs an id of letters, digits and dashes")]
    Id,
    #[error("a job's fingerprint has up to 32 letters and digits")]
    Fingerprint,
    #[error("a chunk has {MAX_CHUNK} frames at most")]
    Chunk,
    #[error("{0}")]
    Name(&'static str),
    #[error(transparent)]
    Frames(#[from] InvalidRange),
    #[error(transparent)]
    Needs(#[from] Invalid),
}

impl From<Job> for v1::Job {
    fn from(job: Job) -> Self {
        Self {
            id: job.id,
            name: job.name,
            fingerprint: job.fingerprint,
            resume: job.resumes,
            command: job.command,
            frames: job.frames.text,
            skip: job.skip.map(|skip| skip.text).unwrap_or_default(),
            chunk: job.chunk,
            output: job.output.unwrap_or_default(),
            keep_going: job.keeps_going,
            needs: Some(convert::write_resources(job.needs)),
            threadable: job.is_threadable,
            image: job.image.unwrap_or_default(),
            retries: job.retries,
            timeout_ms: millis(job.timeout),
            llu_timeout_ms: millis(job.llu_timeout),
            log_dir: job.log_dir,
            directory: job.directory,
            env: job.env,
            user: job.user,
        }
    }
}

/// What is left unchecked here, an agent refuses with the reason.
impl TryFrom<v1::Job> for Job {
    type Error = InvalidJob;
    fn try_from(job: v1::Job) -> Result<Self, InvalidJob> {
        if job.command.is_empty() || job.command.concat().contains('\0') {
            return Err(InvalidJob::Command);
        }
        if job.fingerprint.len() > 32 || !job.fingerprint.chars().all(|c| c.is_ascii_alphanumeric())
        {
            return Err(InvalidJob::Fingerprint);
        }
        let job_name = name(&job.name).map_err(InvalidJob::Name)?;
        let time = |millis| (millis > 0).then(|| Duration::from_millis(millis));
        Ok(Self {
            id: name(&job.id).map_err(|_| InvalidJob::Id)?,
            log_name: job_name.clone(),
            name: job_name,
            fingerprint: job.fingerprint,
            resumes: job.resume,
            command: job.command,
            frames: job.frames.parse()?,
            skip: (!job.skip.is_empty()).then(|| job.skip.parse()).transpose()?,
            chunk: Some(job.chunk).filter(|chunk| *chunk <= MAX_CHUNK).ok_or(InvalidJob::Chunk)?,
            output: Some(job.output).filter(|output| !output.is_empty()),
            keeps_going: job.keep_going,
            needs: convert::read_resources(job.needs.unwrap_or_default())?,
            is_threadable: job.threadable,
            image: Some(job.image).filter(|image| !image.is_empty()),
            retries: job.retries,
            timeout: time(job.timeout_ms),
            llu_timeout: time(job.llu_timeout_ms),
            log_dir: job.log_dir,
            directory: job.directory,
            env: job.env,
            user: job.user,
        })
    }
}
