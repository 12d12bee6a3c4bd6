//! What differs between operating systems.

mod linux;

pub(crate) use linux::*;
