//! On Windows, shared memory ends with its last user.

use std::convert::Infallible;

use super::Listing;
use crate::{Ending, Spec, containment::Placement};

pub(crate) struct Additions(Infallible);

impl Listing {
    pub(crate) fn read(_spec: &Spec) -> Option<Self> {
        None
    }

    pub(crate) fn additions(&self, _spec: &Spec, _placement: &Placement) -> Option<Additions> {
        None
    }
}

impl Additions {
    pub(crate) fn remove(self, _ending: &Ending, _note: impl FnOnce(String)) {
        match self.0 {}
    }
}

pub(crate) fn describe_private(_spec: &Spec) -> Option<String> {
    None
}
