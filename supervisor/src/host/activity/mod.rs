//! Whether somebody is using this machine.
