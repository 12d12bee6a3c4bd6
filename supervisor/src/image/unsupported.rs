//! Windows runs no images.

use std::collections::BTreeMap;

use super::spec::Start;
use crate::{Kill, LaunchFailure, LaunchFault};

pub(crate) enum Started {}

impl Started {
    pub(crate) fn variables(&self) -> &BTreeMap<String, String> {
        match *self {}
    }

    pub(crate) fn check_stopped(&self) -> Option<Kill> {
        match *self {}
    }
}

pub(crate) fn start(_: &Start) -> Result<Started, LaunchFailure> {
    Err(LaunchFailure::new(LaunchFault::ImageUnusable, "images run only on Linux"))
}
