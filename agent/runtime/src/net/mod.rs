//! Addresses, certificates, and who may call.

mod access;
mod address;
pub mod interfaces;
mod local;
mod tls;

pub use access::{Allowed, Peer, Rights, is_same_account};
pub use address::{Address, canonical_name, lookup};
pub use interfaces::Family;
pub use local::{default_listen, from_this_host, is_local};
pub use tls::{ClientFiles, ClientTls, Tls, crypto};
